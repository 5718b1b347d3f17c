//! Calls, and literals of structs and variants.

use super::analysis::{is_type_name, last_name};
use super::binding::hashed;
use super::closure::bare;
use super::standard::{self, segment_names, takes_any_place};
use super::{Expander, located, unsupported};
use crate::derive::sorted_list;
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, ExprMethodCall, ExprPath, ExprStruct, Ident, Member, Path, Result};

/// A slice's methods that take a range, and whether each takes `&mut self`.
const TAKE_RANGES: [(&str, bool); 5] = [
    ("get", false),
    ("get_mut", true),
    ("get_unchecked", false),
    ("get_unchecked_mut", true),
    ("copy_within", true),
];

/// The standard library's owners of heap memory.
const HEAP: [&str; 11] = [
    "String",
    "Vec",
    "VecDeque",
    "BinaryHeap",
    "HashSet",
    "BTreeSet",
    "HashMap",
    "BTreeMap",
    "Box",
    "Rc",
    "Arc",
];

/// An expansion of `function` for each heap type, which is an error to call. A user's type of such a name
/// still has its own.
fn heap_expansions(function: &Ident, arity: usize) -> TokenStream {
    let (expansion, arguments) =
        (tokens::expansion_name(function), (0..=arity).map(|_| quote!(_: impl Sized)));
    quote! {
        trait __Heap: Sized {
            fn #expansion(#(#arguments),*) -> ::core::option::Option<Self::Result>
            where
                Self: __cube::Allocates,
            {
                ::core::option::Option::None
            }
        }
        impl<T: __cube::OnHeap> __Heap for T {}
    }
}

fn is_on_heap(path: &[String]) -> bool {
    path.iter().rev().nth(1).is_some_and(|owner| HEAP.contains(&&**owner))
}

fn is_default(call: &ExprCall) -> bool {
    matches!(&*call.func, Expr::Path(path) if path.qself.is_none() && segment_names(&path.path) == ["Default", "default"])
}

/// Whether `expr` is an `into()`, whose type only the place that it goes to tells.
pub(super) fn is_conversion(expr: &Expr) -> bool {
    matches!(bare(expr), Expr::MethodCall(call) if call.method == "into" && call.args.is_empty())
}

/// The `try_into()` that `expr` is, or unwraps.
fn attempted_conversion(expr: &mut Expr) -> Option<&mut ExprMethodCall> {
    let Expr::MethodCall(call) = expr else { return None };
    match &*call.method.to_string() {
        "try_into" => Some(call),
        "unwrap" | "expect" => attempted_conversion(&mut call.receiver),
        _ => None,
    }
}

/// Whether `call` is written as one of a standard atomic's is, which ours would take for a relaxed one.
fn passes_ordering(call: &ExprMethodCall) -> bool {
    let name = call.method.to_string();
    let is_atomic = ["load", "store", "swap", "compare_exchange", "fetch_"]
        .iter()
        .any(|start| name.starts_with(start));
    let is_ordering = |path: &ExprPath| matches!(&segment_names(&path.path)[..], [.., owner, _] if owner == "Ordering");
    is_atomic
        && !name.ends_with("_explicit")
        && matches!(call.args.last(), Some(Expr::Path(path)) if is_ordering(path))
}

/// The path of the expansion of the function at `path`.
pub(crate) fn expansion_path(path: &ExprPath) -> TokenStream {
    if let Some(expansion) = standard::expansion(path) {
        return expansion;
    }
    let (mut expansion, names) = (path.clone(), segment_names(&path.path));
    let segments = &mut expansion.path.segments;
    let in_type = segments.iter().rev().nth(1).is_some_and(|owner| is_type_name(&owner.ident));
    let Some(last) = segments.last_mut() else { unreachable!("a path has a segment") };
    if in_type || path.qself.is_some() {
        let own = last.ident.span();
        last.ident = tokens::expansion_name(&last.ident);
        if is_on_heap(&names) {
            last.ident.set_span(own);
            return quote!(#expansion);
        }
        return quote!(__cube::give_its_impl_a_cube_attribute_or_call_it_in_comptime!(#expansion));
    }
    match standard::is_function_name(&path.path) {
        true => {
            quote!(__cube::call_a_standard_function_by_its_module_or_mark_yours_with_cube!(#path))
        }
        false => quote!(__cube::mark_this_function_with_cube!(#path)),
    }
}

impl Expander {
    /// Each argument, as whichever of a runtime and a comptime value the callee's expansion takes.
    pub(super) fn arguments<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<TokenStream>> {
        let scope = tokens::scope();
        let argument = |expr: &Expr| {
            if let Some(closure) = self.callable(expr, true)? {
                return Ok(closure);
            }
            let value = self.passed(expr)?;
            Ok(quote_spanned!(expr.span()=> __cube::pass(#value, #scope)))
        };
        exprs.into_iter().map(argument).collect()
    }

    /// [`value`](Self::value), for a place that has a type of its own.
    pub(super) fn passed(&mut self, expr: &Expr) -> Result<TokenStream> {
        let mut marked = bare(expr).clone();
        let is_attempted = attempted_conversion(&mut marked)
            .map(|call| call.attrs.push(syn::parse_quote!(#[typed])))
            .is_some();
        match &marked {
            Expr::MethodCall(call)
                if (is_attempted || is_conversion(expr)) && !self.is_comptime(expr) =>
            {
                self.located_call(call, quote!())
            }
            _ => self.value(expr),
        }
    }

    pub(super) fn call(&mut self, call: &ExprCall, native: bool) -> Result<TokenStream> {
        if let Some(called) = self.call_closure(call)? {
            return Ok(called);
        }
        if is_default(call) {
            return Ok(quote!(__cube::Defaulted));
        }
        let path = match bare(&call.func) {
            Expr::Path(path) => path,
            other => {
                return Err(unsupported(
                    other,
                    "a call of this value",
                    "name a `#[cube]` function or a closure",
                ));
            }
        };
        if native {
            let values = self.values(&call.args)?;
            return Ok(quote!(#path(#(#values),*)));
        }
        let (span, names) = (call.func.span(), segment_names(&path.path));
        let Some(last) = path.path.segments.last() else { unreachable!("a path has a segment") };
        if self.own_name.as_ref().is_some_and(|own| path.path.is_ident(own)) {
            let remedy = "write a loop, or end it by a `#[comptime]` parameter";
            return Err(unsupported(path, "recursion at run time", remedy));
        }
        let in_type = path.qself.is_some()
            || path.path.segments.iter().rev().nth(1).is_some_and(|s| is_type_name(&s.ident));
        let capital = path.qself.is_none() && last_name(&path.path).starts_with(char::is_uppercase);
        if capital || !in_type && is_type_name(&last.ident) {
            let fields = call.args.iter().enumerate().map(|(at, value)| (Member::from(at), value));
            return self.literal(&path.path, &Vec::from_iter(fields));
        }
        let mut arguments = Vec::new();
        if let Some(place) = call.args.first().filter(|_| takes_any_place(&path.path)) {
            arguments.push(self.value(place).map(|place| quote!(__cube::exactly(#place)))?);
        }
        arguments.extend(self.arguments(call.args.iter().skip(arguments.len()))?);
        let expansion = expansion_path(path);
        let here = located(last.ident.span());
        let mut invocation = quote_spanned!(span=> #expansion(#(#arguments,)* #here));
        if is_on_heap(&names) {
            let expansions = heap_expansions(&last.ident, arguments.len());
            invocation = quote!(({ #expansions #invocation }));
        }
        let returned = self.or_leave(invocation);
        Ok(quote_spanned!(span=> #returned.__value()))
    }

    pub(super) fn method_call(
        &mut self,
        call: &ExprMethodCall,
        native: bool,
    ) -> Result<TokenStream> {
        let (name, generics) = (&call.method, &call.turbofish);
        if native {
            let place = self.place(&call.receiver)?;
            let (guard, values) = (self.frozen(quote!(#place)), self.values(&call.args)?);
            return Ok(quote!({ #guard #place.#name #generics(#(#values),*) }));
        }
        if let Some(rewritten) = self.adapted(call).or_else(|| self.consumer(call).transpose()) {
            return rewritten;
        }
        if let Some(Expr::Range(range)) = call.args.first().map(bare)
            && (range.start.is_none() || range.end.is_none())
            && let Some((_, mutable)) = TAKE_RANGES.iter().find(|(known, _)| name == known)
        {
            return self.with_open_range(call, range, *mutable);
        }
        let value = self.located_call(call, quote!(.__value()))?;
        Ok(match name == "try_into" && tokens::find(&call.attrs, "typed").is_none() {
            true => quote_spanned!(name.span()=> __cube::Converted(#value).__result()),
            false => value,
        })
    }

    /// A slice's method of a `range` that is open at an end, and so is not a value.
    fn with_open_range(
        &mut self,
        call: &ExprMethodCall,
        range: &syn::ExprRange,
        mutable: bool,
    ) -> Result<TokenStream> {
        let (items, receiver, method) = (self.fresh("items"), &call.receiver, &call.method);
        let (mutability, limits, rest) =
            (mutable.then(|| quote!(mut)), range.limits, call.args.iter().skip(1));
        let first = range.start.as_ref().map_or(quote!(0usize), |start| quote!((#start)));
        let last = range.end.as_ref().map_or(quote!(#items.len()), |end| quote!((#end)));
        self.value(&syn::parse_quote_spanned!(method.span()=> {
            let #items = &#mutability #receiver[..];
            #items.#method(#first #limits #last #(, #rest)*)
        }))
    }

    /// A call of the method that its locator finds, whose result is followed by `unwrap`.
    fn located_call(&mut self, call: &ExprMethodCall, unwrap: TokenStream) -> Result<TokenStream> {
        let (name, generics) = (&call.method, &call.turbofish);
        let (span, scope, here) = (name.span(), tokens::scope(), located(name.span()));
        let (locator, expansion) = (tokens::locator_name(name), tokens::expansion_name(name));
        let [receiver, table, passing, kind] = ["receiver", "table", "passing", "kind"]
            .map(|n| tokens::located_at(self.fresh(n), span));
        let place = self.place_for(&call.receiver, &quote!(#kind.is_mutable()))?;
        // Rustc learns what kind of `self` the method takes only after it has typed the receiver.
        let (guess, confirm) = match super::place::is_indexed(&call.receiver) {
            true => (quote!(let #kind = __cube::Receiving::UNKNOWN;), quote!(#kind.is(&#passing);)),
            false => Default::default(),
        };
        let (arguments, original) =
            (self.arguments(&call.args)?, tokens::located_at(hidden("original"), span));
        let returned = self.or_leave(quote_spanned! {span=>
            #table.#expansion #generics(#passing.pass(&#receiver, #scope), #(#arguments,)* #here)
        });
        let refusal = passes_ordering(call).then(|| {
            // With a hygienic name here, rustc would point at the attribute.
            quote_spanned!(span=> __cube::locate(&#receiver, |__own| (*__own).__with_ordering());)
        });
        Ok(quote_spanned!(span=> {
            #guess
            let #receiver = __cube::receiver(&#place, #scope);
            let (#table, #passing) = __cube::locate(&#receiver, |#original| {
                __cube::give_its_impl_a_cube_attribute_or_call_it_in_comptime!((*#original).#locator())
            });
            #confirm
            #refusal
            #returned #unwrap
        }))
    }

    pub(super) fn struct_literal(
        &mut self,
        literal: &ExprStruct,
        native: bool,
    ) -> Result<TokenStream> {
        let (path, scope) = (&literal.path, tokens::scope());
        let fields =
            Vec::from_iter(literal.fields.iter().map(|field| (field.member.clone(), &field.expr)));
        if !native && literal.rest.is_none() {
            return self.literal(path, &fields);
        }
        let members = fields.iter().map(|(member, _)| member);
        let values = self.values(fields.iter().map(|(_, value)| *value))?;
        let Some(base) = &literal.rest else {
            return Ok(quote!((#path { #(#members: #values),* })));
        };
        let names: Vec<_> = values.iter().map(|_| self.fresh("field")).collect();
        let base = match &**base {
            Expr::Call(call) if is_default(call) => quote!(#path::default()),
            _ => self.value(base)?,
        };
        let whole = self.fresh("whole");
        Ok(quote_spanned!(path.span()=> {
            #(let #names = #values;)*
            let mut #whole = __cube::expand(#base, #scope);
            #(#whole.#members = (&#whole.#members).__like(#names, #scope);)*
            #whole
        }))
    }

    /// A runtime value of the struct or the variant `path`.
    fn literal(&mut self, path: &Path, fields: &[(Member, &Expr)]) -> Result<TokenStream> {
        let (name, scope) = (hashed(&last_name(path)), tokens::scope());
        let values =
            fields.iter().map(|(_, value)| self.passed(value)).collect::<Result<Vec<_>>>()?;
        let names: Vec<Ident> = values.iter().map(|_| self.fresh("field")).collect();
        let passed = fields.iter().zip(&names).map(|((member, value), name)| {
            (member, quote_spanned!(value.span()=> __cube::pass(#name, #scope)))
        });
        let (list, members) = (sorted_list(passed), fields.iter().map(|(member, _)| member));
        Ok(quote_spanned!(path.span()=> {
            #(let #names = #values;)*
            __cube::literal(#name, || #path { #(#members: __cube::unevaluated()),* }, #list, #scope)
        }))
    }
}
