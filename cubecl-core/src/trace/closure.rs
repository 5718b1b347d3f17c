//! Closures. An expansion's is a plain Rust closure over handles, which is traced again at each call.

use super::{Action, CubeType, Expanded, IntoExpand, Runtime, Scope, Traced, alias, read};

/// What a closure returns, when only its value tells the type.
pub fn result<V, E>(value: V, scope: &Scope) -> Runtime<E::Source>
where
    V: IntoExpand<Expand = E>,
    E: Expanded<Source: CubeType<ExpandType = E>>,
{
    Runtime(value.into_expand(scope))
}

/// A `move` closure's own copy of a variable. Copying the closure copies it again.
pub struct Captured<'a, T> {
    value: T,
    mutable: bool,
    scope: &'a Scope,
}

impl<'a, T: Traced> Captured<'a, T> {
    /// Copies `variable`.
    pub fn new(variable: &T, mutable: bool, scope: &'a Scope) -> Self {
        let value = read(variable, scope);
        let value = if mutable { Action::Allocate.of(&value, scope) } else { value };
        Self { value, mutable, scope }
    }

    /// The copy, as the closure's body sees it.
    pub fn variable(&self) -> T {
        alias(&self.value, self.scope)
    }
}

impl<T: Traced> Clone for Captured<'_, T> {
    fn clone(&self) -> Self {
        Self::new(&self.value, self.mutable, self.scope)
    }
}
