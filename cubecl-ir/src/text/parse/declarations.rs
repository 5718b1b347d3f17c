//! A kernel's header, and the lines that fill its tables.

use super::Parsed;
use super::line::{Line, intern};
use crate::text::names;
use crate::*;

pub(crate) fn header(text: &str) -> Parsed<Kernel> {
    let parts = text.strip_prefix("kernel ").and_then(|rest| rest.rsplit_once(", cube_dim "));
    let (name, rest) = parts.ok_or("expected `kernel NAME, cube_dim [X, Y, Z], index TYPE {`")?;
    let mut line = Line::new(rest);
    let cube_dim = line.list(["[", "]"], Line::number)?;
    let cube_dim = cube_dim.try_into().or(Err("a cube has three axes"))?;
    let mut kernel = Kernel::new(name, cube_dim, line.after(",")?.after("index")?.elem()?);
    while line.eat(",") {
        match line.read("an attribute", Some)? {
            "params" => kernel.param_words = line.number()?,
            "cluster" => kernel.cluster = line.number()?,
            "reports_faults" => kernel.reports_faults = true,
            "polls_faults" => kernel.polls_faults = true,
            other => return Err(format!("`{other}` is not an attribute of a kernel")),
        }
    }
    line.after("{")?.end().and(Ok(kernel))
}

/// Adds what `line` declares, and says whether it is a declaration.
pub(crate) fn declare(kernel: &mut Kernel, line: &mut Line) -> Parsed<bool> {
    if line.eat("binding") {
        let binding = line.argument()?;
        let name = next_name(line, 'm', kernel.memories.len())?;
        let writable = line.after(":")?.after("&")?.eat("mut");
        let (elem, width) = item_type(line.after("[")?)?;
        kernel.bindings += 1;
        let id = kernel.new_memory(Space::Global { binding, writable }, elem);
        (kernel[id].name, kernel[id].width) = (name, width);
        qualifiers(&mut kernel[id], line.after("]")?)?;
    } else if line.eat("shared") {
        array(kernel, line, Space::Shared)?;
    } else if line.eat("local") {
        array(kernel, line, Space::Local)?;
    } else if line.eat("slot") {
        let name = next_name(line, 's', kernel.slots.len())?;
        let id = kernel.new_slot(line.after(":")?.elem()?);
        kernel[id].name = name;
    } else if line.eat("matrix") {
        matrix(kernel, line)?;
    } else if line.eat("tensor_map") {
        tensor_map(kernel, line)?;
    } else if line.eat("fault") {
        next_name(line, 'f', kernel.faults.len())?;
        let cause = intern(&line.after(":")?.string()?);
        let place = line.after("at")?.rest().rsplit_once(':');
        let location = place
            .and_then(|(file, line)| {
                Some(Location { file: intern(file), line: line.parse().ok()? })
            })
            .ok_or("expected `FILE:LINE` after `at`")?;
        kernel.faults.push(FaultSite { cause, location });
    } else if line.eat("printer") {
        next_name(line, 'p', kernel.prints.len())?;
        let stream = |word| ["stdout", "stderr"].iter().position(|&known| known == word);
        let to_stderr = line.after(":")?.read("`stdout` or `stderr`", stream)? == 1;
        kernel.prints.push(PrintSite { to_stderr, pieces: Vec::new() });
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// The Rust name of a table's entry, which must come after `count` others.
fn next_name(line: &mut Line, kind: char, count: usize) -> Parsed<Option<&'static str>> {
    match line.name(kind)? {
        name if name.id as usize == count => Ok(name.rust),
        name => Err(format!("`{kind}{}` is declared where `{kind}{count}` comes next", name.id)),
    }
}

/// A type and a width, such as `f32x4`.
fn item_type(line: &mut Line) -> Parsed<(Elem, u32)> {
    line.read("a type", |word| {
        let (elem, width) = word.split_once('x').unwrap_or((word, "1"));
        Some((names::elem(elem)?, width.parse().ok().filter(|&width| width > 0)?))
    })
}

fn array(kernel: &mut Kernel, line: &mut Line, space: fn(u32) -> Space) -> Parsed {
    let name = next_name(line, 'm', kernel.memories.len())?;
    let (elem, width) = item_type(line.after(":")?.after("[")?)?;
    let len = width.checked_mul(line.after(";")?.number()?).ok_or("the array is too long")?;
    let id = kernel.new_memory(space(len), elem);
    (kernel[id].name, kernel[id].width) = (name, width);
    qualifiers(&mut kernel[id], line.after("]")?)
}

/// What follows a memory's type.
fn qualifiers(memory: &mut Memory, line: &mut Line) -> Parsed {
    if line.eat("=") {
        let digits = line.string()?;
        let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
        let bytes: Option<_> = (0..digits.len()).step_by(2).map(byte).collect();
        memory.contents = Some(bytes.ok_or("expected two hexadecimal digits for each byte")?);
    }
    if line.eat("of") {
        line.after("records")?;
        memory.holds_records = true;
    }
    if line.eat(",") {
        memory.swizzle = line.after("swizzle")?.number()?;
    }
    Ok(())
}

fn matrix(kernel: &mut Kernel, line: &mut Line) -> Parsed {
    use MatrixIdent::*;
    let name = next_name(line, 'x', kernel.matrices.len())?;
    let role = |word| [A, B, Accumulator].into_iter().find(|ident| format!("{ident:?}") == word);
    let ident = line.after(":")?.read("`A`, `B` or `Accumulator`", role)?;
    let shape = line.after("of")?.read("a shape like `16x8x16`", |word| {
        word.split('x').map(|n| n.parse().ok()).collect::<Option<Vec<u32>>>()?.try_into().ok()
    })?;
    kernel.matrices.push(Matrix { ident, elem: line.elem()?, shape, name });
    Ok(())
}

fn tensor_map(kernel: &mut Kernel, line: &mut Line) -> Parsed {
    let (number, count) = (line.argument()?, kernel.tensor_maps.len());
    if number as usize != count {
        return Err(format!("tensor map {number} is declared where {count} comes next"));
    }
    kernel.tensor_maps.push(TensorMap {
        binding: line.after(":")?.after("binding")?.argument()?,
        elem: line.after("of")?.elem()?,
        tile: line.after(",")?.after("tile")?.list(["[", "]"], Line::number)?,
        swizzle: line.after(",")?.after("swizzle")?.number()?,
        first_word: line.after(",")?.after("first_word")?.number()?,
    });
    Ok(())
}
