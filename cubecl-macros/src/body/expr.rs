//! Values, places, operators and assignment.

use super::analysis::{self, is_harmless};
use super::pattern::is_constant;
use super::{Expander, Kind, located, unsupported};
use crate::tokens;
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{BinOp, Expr, ExprBinary, ExprIndex, ExprPath, RangeLimits, Result, UnOp, parse_quote};

/// The operator that a compound assignment applies.
pub(crate) fn compound(op: &BinOp) -> Option<BinOp> {
    let text = quote!(#op).to_string();
    let plain = text.strip_suffix('=').filter(|_| !["==", "!=", "<=", ">="].contains(&&*text))?;
    syn::parse_str(plain).ok()
}

/// The function that traces `op`, and the name of the operation that it takes.
fn operator(op: &BinOp) -> Result<(TokenStream, TokenStream)> {
    let (function, name) = match op {
        BinOp::Add(_) => ("arithmetic", "Add"),
        BinOp::Sub(_) => ("arithmetic", "Sub"),
        BinOp::Mul(_) => ("arithmetic", "Mul"),
        BinOp::Div(_) => ("arithmetic", "Div"),
        BinOp::Rem(_) => ("arithmetic", "Rem"),
        BinOp::BitXor(_) => ("arithmetic", "Xor"),
        BinOp::BitAnd(_) | BinOp::And(_) => ("arithmetic", "And"),
        BinOp::BitOr(_) | BinOp::Or(_) => ("arithmetic", "Or"),
        BinOp::Shl(_) => ("shift", "Shl"),
        BinOp::Shr(_) => ("shift", "Shr"),
        BinOp::Eq(_) => ("equality", "Eq"),
        BinOp::Ne(_) => ("equality", "Ne"),
        BinOp::Lt(_) => ("order", "Lt"),
        BinOp::Le(_) => ("order", "Le"),
        BinOp::Gt(_) => ("order", "Gt"),
        BinOp::Ge(_) => ("order", "Ge"),
        _ => return Err(unsupported(op, "this operator", "call a function")),
    };
    let kind = if ["equality", "order"].contains(&function) { "Comparison" } else { "BinaryOp" };
    let [function, kind, name] =
        [function, kind, name].map(|text| syn::Ident::new(text, op.span()));
    Ok((quote!(#function), quote!(__cube::#kind::#name)))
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
                quote_spanned!(span=> __cube::unary(__cube::UnaryOp::#op, #operand, #scope))
            }
            Expr::Binary(binary) => self.binary(binary, native)?,
            Expr::Assign(assign) => {
                let (value, name) = (self.value(&assign.right)?, self.fresh("assigned"));
                let store = self.assign(&assign.left, quote!(#name))?;
                quote!({ let #name = #value; #store })
            }
            Expr::Cast(cast) => match (self.value(&cast.expr)?, &cast.ty) {
                (value, ty) if native => quote_spanned!(span=> (#value as #ty)),
                (value, ty) => quote_spanned!(span=> __cube::cast::<#ty, _>(#value, #scope)),
            },
            Expr::Reference(borrow) => match (self.place(&borrow.expr)?, borrow.mutability) {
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
            Expr::Range(_) => {
                return Err(unsupported(
                    expr,
                    "a range as a value",
                    "put it in a `for` or an index",
                ));
            }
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

    /// A Rust place that holds the handle to the kernel's place.
    pub(super) fn place(&mut self, expr: &Expr) -> Result<TokenStream> {
        if let Some((name, kind)) = self.variable(expr) {
            return Ok(if *kind == Kind::Late { quote!((*#name)) } else { quote!(#name) });
        }
        Ok(match expr {
            Expr::Paren(inner) => self.place(&inner.expr)?,
            Expr::Group(inner) => self.place(&inner.expr)?,
            Expr::Field(field) => {
                let (base, member) = (self.place(&field.base)?, &field.member);
                quote_spanned!(field.span()=> #base.#member)
            }
            Expr::Unary(syn::ExprUnary { op: UnOp::Deref(star), expr: pointer, .. }) => {
                let pointer = self.place(pointer)?;
                quote_spanned!(expr.span()=> (#star #pointer))
            }
            Expr::Index(index) => self.index(index)?,
            _ => {
                let value = self.value(expr)?;
                quote_spanned!(expr.span()=> (#value))
            }
        })
    }

    fn index(&mut self, index: &ExprIndex) -> Result<TokenStream> {
        let span = index.bracket_token.span.join();
        let (base, scope, here) = (self.place(&index.expr)?, tokens::scope(), located(span));
        let mut position = &*index.index;
        while let Expr::Paren(inner) = position {
            position = &inner.expr;
        }
        let Expr::Range(range) = position else {
            let position = self.value(position)?;
            return Ok(self.or_leave(quote_spanned!(span=> #base.__index(#position, #here))));
        };
        let mut bound = |bound: &Option<Box<Expr>>| -> Result<_> {
            Ok(match bound.as_deref().map(|bound| self.value(bound)).transpose()? {
                Some(bound) => quote!(::core::option::Option::Some(__cube::pass(#bound, #scope))),
                None => quote!(::core::option::Option::None),
            })
        };
        let (start, end) = (bound(&range.start)?, bound(&range.end)?);
        let inclusive = matches!(range.limits, RangeLimits::Closed(_));
        Ok(quote_spanned!(span=> #base.__range(#start, #end, #inclusive, #here)))
    }

    fn binary(&mut self, binary: &ExprBinary, native: bool) -> Result<TokenStream> {
        let ExprBinary { left, op, right, .. } = binary;
        let (span, here) = (op.span(), located(op.span()));
        if let Some(plain) = compound(op) {
            if self.is_comptime_variable(left) {
                return self.value(&parse_quote!(#left = #left #plain (#right)));
            }
            let (function, op) = operator(&plain)?;
            let function = quote::format_ident!("{function}_assign", span = span);
            let (value, place, name) =
                (self.value(right)?, self.place(left)?, self.fresh("operand"));
            if analysis::may_depend_on_order(left, right) {
                let [sides, target] = ["sides", "target"].map(|name| self.fresh(name));
                let value = quote_spanned!(span=> let #name = #sides.value(#value););
                let place = quote_spanned!(span=> let #target = #sides.place(&#place, #here););
                let end =
                    quote_spanned!(span=> break __cube::#function(#op, &#target, #name, #here));
                return Ok(quote_spanned!(span=> {
                    let mut #sides = __cube::Sides::UNORDERED;
                    loop {
                        match #sides.value_first {
                            ::core::option::Option::Some(true) => { #value #place #end }
                            ::core::option::Option::Some(false) => { #place #value #end }
                            ::core::option::Option::None => #sides.__order(),
                        }
                    }
                }));
            }
            return Ok(quote_spanned!(span=> {
                let #name = #value;
                __cube::#function(#op, &#place, #name, #here);
            }));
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
                let ((function, op), left) = (operator(op)?, self.value(left)?);
                let right = self.value(right)?;
                Ok(quote_spanned!(span=> __cube::#function(#op, #left, #right, #here)))
            }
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
                let place = self.place(target)?;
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
