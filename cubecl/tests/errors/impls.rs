//! An `impl` that is refused whole. That hides rustc's errors about names, so it has a file to itself.

use cubecl::prelude::*;

#[derive(CubeType)]
struct Square(u32);

#[cube]
impl std::ops::Deref for Square { // error: cannot run an `impl Deref` | write a method
    type Target = u32;
    fn deref(&self) -> &u32 { &self.0 }
}
