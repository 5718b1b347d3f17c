//! Branches and jumps. An expansion enters and leaves them inline, since closures could not jump.

use super::scope::FrameKind;
use super::walk::Fork;
use super::{Action, Expanded, IntoExpand, Runtime, Scope, Traced, Walk, read};
use cubecl_ir::{Op, Region, Value};
use std::cell::OnceCell;
use std::ops::Deref;

/// An `if`. When the condition is a constant, only one arm is traced and nothing is emitted.
pub struct Branch<'a, R> {
    scope: &'a Scope,
    condition: Value,
    known: Option<bool>,
    /// The first arm, and whether its end is reached.
    then: (Region, bool),
    fork: Fork,
    result: Option<R>,
}

impl<'a, R: Traced> Branch<'a, R> {
    /// Starts one.
    pub fn new(condition: Runtime<bool>, scope: &'a Scope) -> Self {
        let condition = condition.0.value(scope);
        let known = scope.build(|b| b.kernel[condition].constant).map(|known| known.bits() != 0);
        Self {
            scope,
            condition,
            known,
            then: Default::default(),
            fork: Fork::here(scope),
            result: None,
        }
    }

    /// Whether to trace the first arm.
    pub fn enter_then(&mut self) -> bool {
        self.known.unwrap_or_else(|| self.open_arm())
    }

    /// Whether to trace the second arm.
    pub fn enter_else(&mut self) -> bool {
        self.known.map(|known| !known).unwrap_or_else(|| {
            self.then = (self.scope.close_arm(), self.scope.is_reachable());
            self.scope.set_reachable(true);
            self.open_arm()
        })
    }

    fn open_arm(&self) -> bool {
        self.scope.open(FrameKind::Arm);
        self.scope.is_healthy()
    }

    /// Gives the current arm's value.
    pub fn yields(&mut self, value: R) {
        match self.known {
            Some(_) => self.result = Some(value),
            None => self.fork.merge(&mut self.result, value, self.scope),
        }
    }

    /// The value of the `if`, unless no arm has one.
    pub fn finish(self) -> Option<R> {
        let Self { scope, condition, known, then: (then, then_ends), fork, result } = self;
        if known.is_some() {
            return result;
        }
        let (otherwise, clearing) = (scope.close_arm(), fork.clearing(result.as_ref(), scope));
        scope.build(|b| {
            b.extend(clearing);
            b.push(Op::If(condition, then, otherwise));
        });
        scope.set_reachable(then_ends || scope.is_reachable());
        result.map(|slots| read(&slots, scope))
    }
}

/// The end of a block, a function or a loop, and the value that jumps bring there.
pub struct Exit<'a, R> {
    scope: &'a Scope,
    depth: usize,
    fork: Fork,
    has_merged: bool,
    result: Option<R>,
}

impl<'a, R: Traced> Exit<'a, R> {
    /// Opens a block.
    pub fn block(scope: &'a Scope) -> Self {
        Self::new(FrameKind::Block, scope)
    }

    /// Opens a loop.
    pub fn of_loop(scope: &'a Scope) -> Self {
        Self::new(FrameKind::Loop, scope)
    }

    fn new(kind: FrameKind, scope: &'a Scope) -> Self {
        Self {
            scope,
            depth: scope.open(kind),
            fork: Fork::here(scope),
            has_merged: false,
            result: None,
        }
    }

    /// Goes to the end.
    pub fn jump(&mut self, value: R) {
        self.has_merged = !self.scope.is_unconditional_since(self.depth);
        match self.has_merged {
            true => self.fork.merge(&mut self.result, value, self.scope),
            false => self.result = Some(value),
        }
        self.scope.jump(self.depth);
    }

    /// Closes it, and gives its value unless nothing jumps to its end.
    pub fn finish(self) -> Option<R> {
        if self.has_merged {
            let clearing = self.fork.clearing(self.result.as_ref(), self.scope);
            self.scope.build(|b| b.prepend(clearing));
        }
        match self.scope.close_target() {
            true => self.result.map(|slots| read(&slots, self.scope)),
            false => self.result,
        }
    }
}

impl Exit<'_, ()> {
    /// Closes the block around a `for`, and says whether control goes on.
    pub fn finish_loop(self) -> Option<()> {
        self.scope.close_target();
        self.scope.is_reachable().then_some(())
    }
}

/// A variable that is declared without a value.
pub struct Late<E>(OnceCell<E>, Fork);

impl<E: Expanded> Traced for Late<E> {
    fn walk(&self, _: &Self, walk: &mut Walk<'_>) -> Self {
        let value = self.0.get().map(|value| value.walk(value, walk));
        Self(value.map_or_else(OnceCell::new, OnceCell::from), self.1)
    }
}

impl<E: Expanded> Late<E> {
    /// Declares it.
    pub fn new(scope: &Scope) -> Self {
        Self(OnceCell::new(), Fork::here(scope))
    }

    /// Assigns it.
    pub fn set(&self, value: impl IntoExpand<Expand = E>, scope: &Scope) {
        let value = value.into_expand(scope);
        match self.0.get() {
            Some(slots) => drop(Action::Assign.on(slots, &value, scope)),
            None => drop(self.0.set(self.1.allocate(&value, scope))),
        }
    }
}

impl<E> Deref for Late<E> {
    type Target = E;

    fn deref(&self) -> &E {
        self.0.get().expect("rustc checks that a variable is assigned before it is used")
    }
}

/// Faults with `message` unless `condition` holds.
pub fn assert(condition: Runtime<bool>, message: &'static str, scope: &Scope) {
    let condition = condition.0.value(scope);
    scope.build(|b| b.assert(condition, message));
}
