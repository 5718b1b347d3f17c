//! Values, operators and assignment.

use super::analysis::{self, is_harmless};
use super::pattern::is_constant;
use super::{Expander, Kind, located, unsupported};
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{BinOp, Expr, ExprBinary, ExprPath, Result, UnOp, parse_quote};

/// The operator that a compound assignment applies.
pub(crate) fn compound(op: &BinOp) -> Option<BinOp> {
    let text = quote!(#op).to_string();
    let plain = text.strip_suffix('=').filter(|_| !["==", "!=", "<=", ">="].contains(&&*text))?;
    syn::parse_str(plain).ok()
}

/// The name of the trait of `op`, or of its `Comparison`.
fn operator(op: &BinOp) -> Result<syn::Ident> {
    let name = match op {
        BinOp::Add(_) => "Add",
        BinOp::Sub(_) => "Sub",
        BinOp::Mul(_) => "Mul",
        BinOp::Div(_) => "Div",
        BinOp::Rem(_) => "Rem",
        BinOp::BitXor(_) => "BitXor",
        BinOp::BitAnd(_) | BinOp::And(_) => "BitAnd",
        BinOp::BitOr(_) | BinOp::Or(_) => "BitOr",
        BinOp::Shl(_) => "Shl",
        BinOp::Shr(_) => "Shr",
        BinOp::Eq(_) => "Eq",
        BinOp::Ne(_) => "Ne",
        BinOp::Lt(_) => "Lt",
        BinOp::Le(_) => "Le",
        BinOp::Gt(_) => "Gt",
        BinOp::Ge(_) => "Ge",
        _ => return Err(unsupported(op, "this operator", "call a function")),
    };
    Ok(syn::Ident::new(name, op.span()))
}

impl Expander {
    /// A fresh value, which no later assignment changes.
    pub(super) fn value(&mut self, expr: &Expr) -> Result<TokenStream> {
        let (span, scope) = (expr.span(), tokens::scope());
        let native = self.is_comptime(expr);
        Ok(match expr {
            Expr::Lit(_) | Expr::Const(_) => quote!(#expr),
            Expr::Paren(inner) => self.value(&inner.expr)?,
            Expr::Group(inner) => self.value(&inner.expr)?,
            Expr::Path(path) if self.variable(expr).is_none() => item(path),
            Expr::Path(_) if matches!(self.variable(expr), Some((_, Kind::Callable))) => {
                return Err(stored_closure(expr));
            }
            Expr::Path(_)
            | Expr::Field(_)
            | Expr::Index(_)
            | Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), .. }) => {
                // What a reference leads to may be memory, whose races are reported by line.
                let is_indirect = matches!(expr, Expr::Field(_) | Expr::Unary(_));
                let here = if is_indirect { located(span) } else { quote!(#scope) };
                let place = self.place(expr)?;
                quote_spanned!(span=> __cube::read(&#place, #here))
            }
            Expr::Unary(unary) if matches!(*unary.expr, Expr::Lit(_)) => quote!((#unary)),
            Expr::Unary(unary) => {
                let op = if matches!(unary.op, UnOp::Neg(_)) { quote!(Neg) } else { quote!(Not) };
                let operand = self.value(&unary.expr)?;
                self.or_leave(
                    quote_spanned!(span=> __cube::unary::<__cube::op::#op, _>(#operand, #scope)),
                )
            }
            Expr::Binary(binary) => self.binary(binary, native)?,
            Expr::Assign(assign) => {
                let (value, name) = (self.assigned(assign)?, self.fresh("assigned"));
                let store = self.assign(&assign.left, quote!(#name))?;
                quote!({ let #name = #value; #store })
            }
            Expr::Cast(cast) => match (self.value(&cast.expr)?, &cast.ty) {
                (value, ty) if native => quote_spanned!(span=> (#value as #ty)),
                (value, ty) => quote_spanned!(span=> __cube::cast::<#ty, _>(#value, #scope)),
            },
            Expr::Reference(borrow) => match (self.borrowed(borrow)?, borrow.mutability) {
                (place, _) if native => quote_spanned!(span=> (&#place)),
                (place, None) => quote_spanned!(span=> __cube::borrow(&#place, #scope)),
                (_, Some(_)) if self.is_comptime_variable(&borrow.expr) => {
                    let what = "a mutable reference to a comptime variable";
                    return Err(unsupported(borrow, what, "change it inside `comptime!`"));
                }
                (place, Some(_)) => quote_spanned!(span=> __cube::borrow_mut(&#place, #scope)),
            },
            Expr::Tuple(tuple) if tuple.elems.is_empty() => quote!(()),
            Expr::Tuple(tuple) if tuple.elems.len() > 8 => {
                return Err(unsupported(tuple, "a tuple of more than 8", "use a struct"));
            }
            Expr::Tuple(tuple) => {
                let name = quote::format_ident!("Tuple{}", tuple.elems.len(), span = span);
                let parts =
                    tuple.elems.iter().map(|part| self.held(part)).collect::<Result<Vec<_>>>()?;
                quote_spanned!(span=> __cube::#name(#(#parts),*))
            }
            Expr::Array(array) => {
                let items = self.values(&array.elems)?;
                quote_spanned!(span=> __cube::array([#(__cube::pass(#items, #scope)),*], #scope))
            }
            Expr::Repeat(repeat) => {
                let (item, len) = (self.value(&repeat.expr)?, &repeat.len);
                quote_spanned!(span=> __cube::repeat(__cube::pass(#item, #scope), [(); #len], #scope))
            }
            Expr::Struct(literal) => self.struct_literal(literal, native)?,
            Expr::Call(call) => self.call(call, native)?,
            Expr::MethodCall(call) => self.method_call(call, native)?,
            Expr::Macro(call) => self.macro_value(&call.mac)?,
            Expr::Block(inner) => match &inner.label {
                Some(label) => self.labelled_block(label, &inner.block)?,
                None => self.block(&inner.block)?,
            },
            Expr::Unsafe(inner) => self.block(&inner.block)?,
            Expr::If(branch) => self.branch(branch, native)?,
            Expr::Match(choice) => self.choice(choice, native)?,
            Expr::Loop(repeat) => self.repeat(repeat)?,
            Expr::While(repeat) => self.repeat_while(repeat)?,
            Expr::ForLoop(each) => self.for_each(each)?,
            Expr::Break(jump) => self.jump_out(jump)?,
            Expr::Continue(jump) => self.jump_to_next(jump)?,
            Expr::Return(jump) => self.jump_back(jump)?,
            Expr::Try(attempt) => self.attempt(attempt)?,
            Expr::Closure(_) => return Err(stored_closure(expr)),
            Expr::Range(range) => self.range(range)?,
            _ => return Err(unsupported(expr, "this expression", "move it into `comptime!`")),
        })
    }

    /// [`value`](Self::value), for a variable. A constant variant stays comptime if it is `Clone`.
    pub(super) fn held(&mut self, expr: &Expr) -> Result<TokenStream> {
        let (value, scope) = (self.value(expr)?, tokens::scope());
        Ok(match analysis::builds_variant(expr) && self.is_comptime(expr) {
            true => quote_spanned!(expr.span()=> __cube::Held(#value).__held(#scope)),
            false => value,
        })
    }

    pub(super) fn values<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<TokenStream>> {
        exprs.into_iter().map(|expr| self.value(expr)).collect()
    }

    fn binary(&mut self, binary: &ExprBinary, native: bool) -> Result<TokenStream> {
        let ExprBinary { left, op, right, .. } = binary;
        let (span, here) = (op.span(), located(op.span()));
        if let Some(plain) = compound(op) {
            if self.is_comptime_variable(left) {
                return self.value(&parse_quote!(#left = #left #plain (#right)));
            }
            let (op, value) = (operator(&plain)?, self.value(right)?);
            let (place, name) = (self.place_for(left, &quote!(true))?, self.fresh("operand"));
            let [sides, target] = ["sides", "target"].map(|name| self.fresh(name));
            let update = |place| {
                self.or_leave(quote_spanned!(span=> __cube::compound::<__cube::op::#op, _, _, _, _>(&#place, #name, #here)))
            };
            if analysis::may_depend_on_order(left, right) {
                let value = quote_spanned!(span=> let #name = #sides.value(#value););
                let place = quote_spanned!(span=> let #target = #sides.place(&#place, #here););
                let end = update(quote!(#target));
                return Ok(quote_spanned!(span=> {
                    let mut #sides = __cube::Sides::UNORDERED;
                    loop {
                        match #sides.value_first {
                            ::core::option::Option::Some(true) => { #value #place break #end }
                            ::core::option::Option::Some(false) => { #place #value break #end }
                            ::core::option::Option::None => #sides.__order(),
                        }
                    }
                }));
            }
            let end = update(place);
            return Ok(quote_spanned!(span=> { let #name = #value; #end; }));
        }
        // The left side may be what assigns a late variable.
        let is_late = |(name, kind): &(_, Kind)| {
            *kind == Kind::Late && tokens::mentions(quote!(#right), &syn::Ident::to_string(name))
        };
        let is_lazy = || !is_harmless(right) || self.variables.iter().any(is_late);
        match op {
            BinOp::And(_) | BinOp::Or(_) if native => {
                let (left, right) = (self.value(left)?, self.value(right)?);
                Ok(quote!(((#left) #op (#right))))
            }
            BinOp::And(_) if is_lazy() => {
                self.branch(&parse_quote!(if (#left) { #right } else { false }), false)
            }
            BinOp::Or(_) if is_lazy() => {
                self.branch(&parse_quote!(if (#left) { true } else { #right }), false)
            }
            _ => {
                let (name, left, right) = (operator(op)?, self.value(left)?, self.value(right)?);
                let kind = match op {
                    BinOp::Eq(_) | BinOp::Ne(_) => quote!(Equality),
                    BinOp::Lt(_) | BinOp::Le(_) | BinOp::Gt(_) | BinOp::Ge(_) => quote!(Order),
                    _ => {
                        let result = quote_spanned!(span=> __cube::binary::<__cube::op::#name, _, _>(#left, #right, #here));
                        return Ok(self.or_leave(result));
                    }
                };
                Ok(quote_spanned! {span=>
                    __cube::compare::<__cube::#kind, _, _>(__cube::Comparison::#name, #left, #right, #here)
                })
            }
        }
    }

    /// The right side of an assignment. It takes its type from the left, if that is one runtime place.
    fn assigned(&mut self, assign: &syn::ExprAssign) -> Result<TokenStream> {
        let is_late = matches!(self.variable(&assign.left), Some((_, Kind::Late)));
        match analysis::is_place(&assign.left)
            && !is_late
            && !self.is_comptime_variable(&assign.left)
        {
            true => self.passed(&assign.right),
            false => self.value(&assign.right),
        }
    }

    /// The statements that store `value` in `target`.
    fn assign(&mut self, target: &Expr, value: TokenStream) -> Result<TokenStream> {
        let (span, scope, here) = (target.span(), tokens::scope(), located(target.span()));
        if let Some((name, Kind::Late)) = self.variable(target) {
            return Ok(quote_spanned!(span=> __cube::Late::set(&#name, #value, #here);));
        }
        if let Some((_, Kind::ComptimeMut(depth))) = self.variable(root(target)) {
            return Ok(quote!(#here.allow_comptime_change(#depth); #target = #value;));
        }
        let field = |member: &dyn quote::ToTokens| quote!(__cube::read(&#value.#member, #scope));
        let positional = |this: &mut Self, parts: Vec<&Expr>| {
            let parts = parts.into_iter().enumerate();
            parts.map(|(at, part)| this.assign(part, field(&syn::Index::from(at)))).collect()
        };
        match target {
            Expr::Infer(_) => Ok(quote!()),
            Expr::Paren(inner) => self.assign(&inner.expr, value),
            Expr::Tuple(tuple) => positional(self, tuple.elems.iter().collect()),
            Expr::Call(call) => positional(self, call.args.iter().collect()),
            Expr::Struct(literal) => literal
                .fields
                .iter()
                .map(|part| self.assign(&part.expr, field(&part.member)))
                .collect(),
            Expr::Array(array) => (array.elems.iter().enumerate())
                .map(|(at, part)| {
                    let item = self.or_leave(quote!(#value.__index(#at, #here)));
                    self.assign(part, quote!(__cube::read(&#item, #scope)))
                })
                .collect(),
            Expr::Range(_) => {
                Err(unsupported(target, "`..` in an assignment", "write `_` for each part"))
            }
            _ => {
                let place = self.place_for(target, &quote!(true))?;
                Ok(quote_spanned!(span=> __cube::assign(&#place, #value, #here);))
            }
        }
    }

    fn is_comptime_variable(&self, place: &Expr) -> bool {
        matches!(self.variable(root(place)), Some((_, Kind::ComptimeMut(_))))
    }
}

fn stored_closure(closure: &Expr) -> syn::Error {
    unsupported(closure, "a closure here", "call it, pass it to a function, or name it with `let`")
}

/// The variable or temporary of which `place` is a part.
fn root(place: &Expr) -> &Expr {
    match place {
        Expr::Paren(inner) => root(&inner.expr),
        Expr::Field(field) => root(&field.base),
        Expr::Index(index) => root(&index.expr),
        _ => place,
    }
}

/// A constant, a static, a unit struct or a variant. A position is known by its address, so that
/// neither shadowing nor renaming one can silently change what a kernel computes.
fn item(path: &ExprPath) -> TokenStream {
    let here = located(path.span());
    let name = analysis::last_name(&path.path);
    let in_type =
        path.path.segments.iter().rev().nth(1).is_some_and(|s| analysis::is_type_name(&s.ident));
    if analysis::is_topology(&path.path) {
        quote_spanned!(path.span()=> __cube::position(&#path, #here))
    } else if in_type || path.qself.is_some() || ["None", "PhantomData"].contains(&&*name) {
        quote!(#path)
    } else {
        let unit = (!is_constant(&name)).then(|| quote!(.__unit()));
        quote_spanned!(path.span()=> { __cube::refuse_renamed_position(&#path, #here); #path #unit })
    }
}
