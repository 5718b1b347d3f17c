//! Tables in memory, whose types their users choose.

use crate::lock::lock;
use rustc_hash::FxHashMap;
use std::any::{Any, TypeId};
use std::sync::Mutex;

/// Holds one table of each type.
#[derive(Default)]
pub(crate) struct Cache(Mutex<FxHashMap<TypeId, Box<dyn Any + Send>>>);

impl Cache {
    /// Gives `f` the table of type `T`, which starts empty. `f` must not use the cache.
    pub(crate) fn with<T: Default + Send + 'static, R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        let mut tables = lock(&self.0);
        let table = tables.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        f(table.downcast_mut().expect("a table is filed under its type"))
    }
}
