//! The variables in scope and their places, kept to what the borrow checker allows.

use super::function::Generator;
use super::types::{Type, WORD};

/// What code may do with a variable.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    None,
    Read,
    Write,
}

impl Access {
    /// The operator that borrows with this access.
    pub fn borrow(self) -> &'static str {
        if self == Self::Write { "&mut " } else { "&" }
    }

    /// What is left to a variable that is borrowed with this access.
    pub fn leaves(self) -> Self {
        if self == Self::Write { Self::None } else { Self::Read }
    }
}

#[derive(Clone)]
pub struct Variable {
    /// Its name, or for a reference what it points to.
    pub text: String,
    pub ty: Type,
    pub access: Access,
    /// Whether nothing has read it since it was last written.
    pub unread: bool,
}

/// A variable or a part of one, whose index is yet to be chosen.
#[derive(Clone)]
pub struct Place {
    /// The variable's position.
    pub root: usize,
    pub ty: Type,
    path: String,
    /// The length of the array or slice that it is an item of.
    item_of: Option<usize>,
}

impl Generator {
    pub fn declare(&mut self, text: String, ty: Type, access: Access) {
        self.variables.push(Variable { text, ty, access, unread: true });
    }

    /// Whether no later variable has the same name.
    pub fn is_visible(&self, root: usize) -> bool {
        self.variables[root + 1..].iter().all(|later| later.text != self.variables[root].text)
    }

    /// One of the places that allow `access` and have a `wanted` type.
    pub fn place(&mut self, access: Access, wanted: impl Fn(Type) -> bool) -> Option<Place> {
        fn add(places: &mut Vec<Place>, place: Place) {
            if let Type::Array(elem, len) | Type::Slice(elem, len) = place.ty {
                places.push(Place { ty: Type::Scalar(elem), item_of: Some(len), ..place.clone() });
            }
            for (name, ty) in place.ty.fields() {
                add(places, Place { ty, path: format!("{}.{name}", place.path), ..place });
            }
            places.push(place);
        }
        let mut places = Vec::new();
        for (root, Variable { text, ty, access: allowed, .. }) in self.variables.iter().enumerate()
        {
            if *allowed >= access && self.is_visible(root) {
                add(&mut places, Place { root, ty: *ty, path: text.clone(), item_of: None });
            }
        }
        places.retain(|place| wanted(place.ty));
        let place = self.random.any(&places)?;
        let variable = &mut self.variables[place.root];
        variable.unread = access == Access::Write || variable.unread && variable.ty != place.ty;
        Some(place)
    }

    /// The place as an expression.
    pub fn spell(&mut self, place: &Place) -> String {
        match place.item_of {
            Some(len) => format!("{}[{}]", place.path, self.index(len)),
            None => place.path.clone(),
        }
    }

    /// A `usize` that is seldom `len` or more. It is computed in `u32`, as a kernel's would be.
    pub fn index(&mut self, len: usize) -> String {
        if self.is_indexing || self.random.one_in(2) {
            return self.random.below(len).to_string();
        }
        self.is_indexing = self.is_spent() || !self.random.one_in(4);
        let (position, count) = (self.expression(WORD), len + usize::from(self.random.one_in(12)));
        // An index may be out of range by its high word alone.
        let far = self.random.one_in(12).then(|| self.expression(WORD));
        let far = far.map(|word| format!(" + (({word} as usize & 4) << 30)")).unwrap_or_default();
        self.is_indexing = false;
        format!("(({position} % {count}) as usize{far})")
    }

    /// Runs `write` while a variable allows no more than `access`.
    pub fn limiting<T>(
        &mut self,
        root: usize,
        access: Access,
        write: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let before = self.variables[root].access;
        self.variables[root].access = if access < before { access } else { before };
        let written = write(self);
        self.variables[root].access = before;
        written
    }

    /// Runs `write`, then forgets the variables that it declared.
    pub fn scoped<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let declared = self.variables.len();
        let written = write(self);
        self.variables.truncate(declared);
        written
    }
}
