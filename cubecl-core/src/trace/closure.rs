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

/// What a closure takes of a variable.
#[derive(Clone, Copy)]
pub enum Capture {
    /// The variable itself.
    Place,
    /// Its value.
    Value,
    /// Its value, in a variable of the closure's own.
    Variable,
}

/// What a closure has taken. Copying the closure takes it again.
pub struct Captured<'a, T> {
    value: T,
    capture: Capture,
    scope: &'a Scope,
}

impl<'a, T: Traced> Captured<'a, T> {
    /// Takes it from `variable`.
    pub fn new(variable: &T, capture: Capture, scope: &'a Scope) -> Self {
        let value = match capture {
            Capture::Place => alias(variable, scope),
            Capture::Value => read(variable, scope),
            Capture::Variable => Action::Allocate.of(&read(variable, scope), scope),
        };
        Self { value, capture, scope }
    }

    /// The copy, as the closure's body sees it.
    pub fn variable(&self) -> T {
        alias(&self.value, self.scope)
    }
}

impl<T: Traced> Clone for Captured<'_, T> {
    fn clone(&self) -> Self {
        Self::new(&self.value, self.capture, self.scope)
    }
}
