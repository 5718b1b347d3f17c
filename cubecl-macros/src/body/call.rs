//! Calls, and literals of structs and variants.

use super::analysis::{is_type_name, last_name};
use super::binding::hashed;
use super::closure::bare;
use super::{Expander, located, unsupported};
use crate::derive::sorted_list;
use crate::tokens::{self, hidden};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, ExprMethodCall, ExprPath, ExprStruct, Ident, Member, Path, Result};

/// The standard library's functions that have expansions, by module.
const STANDARD: [(&str, &str); 7] = [
    ("mem", "swap"),
    ("mem", "replace"),
    ("mem", "take"),
    ("mem", "size_of"),
    ("cmp", "min"),
    ("cmp", "max"),
    ("array", "from_fn"),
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

fn segment_names(path: &Path) -> Vec<String> {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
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

/// Whether the function at `path` is `mem`'s, and takes its type from a `&mut` that nothing coerces.
fn takes_any_place(path: &Path) -> bool {
    let is_inferred = path.segments.last().is_some_and(|last| last.arguments.is_none());
    is_inferred
        && matches!(&segment_names(path)[..], [.., module, name] if module == "mem" && STANDARD.contains(&("mem", name)))
}

/// The path of the expansion of the function at `path`.
pub(crate) fn expansion_path(path: &ExprPath) -> TokenStream {
    let (mut expansion, names) = (path.clone(), segment_names(&path.path));
    let segments = &mut expansion.path.segments;
    let in_type = segments.iter().rev().nth(1).is_some_and(|owner| is_type_name(&owner.ident));
    let Some(last) = segments.last_mut() else { unreachable!("a path has a segment") };
    if in_type || path.qself.is_some() {
        let own = last.ident.span();
        last.ident = tokens::expansion_name(&last.ident);
        if is_on_heap(&names) {
            last.ident.set_span(own);
        }
        return quote!(#expansion);
    }
    let expansion = |path| quote!(__cube::mark_this_function_with_cube!(#path));
    let standard = expansion(quote!(__cube::functions::#last));
    match &names[..] {
        [root, module, name]
            if (root == "core" || root == "std") && STANDARD.contains(&(module, name)) =>
        {
            standard
        }
        // Rustc confirms that the module is the standard one.
        [module, name] if module != "array" && STANDARD.contains(&(module, name)) => {
            let [module, name] = [0, 1].map(|at| &path.path.segments[at].ident);
            let own = quote!(#module::#name::<u8>);
            quote_spanned!(name.span()=> ({ __cube::functions::same(&#own, &::core::#own); #standard }))
        }
        _ => expansion(quote!(#path)),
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
        match bare(expr) {
            Expr::MethodCall(call) if is_conversion(expr) && !self.is_comptime(expr) => {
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
        let (span, scope, names) = (call.func.span(), tokens::scope(), segment_names(&path.path));
        let Some(last) = path.path.segments.last() else { unreachable!("a path has a segment") };
        if self.own_name.as_ref().is_some_and(|own| path.path.is_ident(own)) {
            let remedy = "write a loop, or end it by a `#[comptime]` parameter";
            return Err(unsupported(path, "recursion at run time", remedy));
        }
        if let (["Some"], Some(value), true) = (
            &*Vec::from_iter(names.iter().map(String::as_str)),
            call.args.first(),
            last.arguments.is_none(),
        ) {
            let value = self.value(value)?;
            return Ok(quote_spanned!(span=> __cube::some(#value, #scope)));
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
        let is_chain = matches!(bare(&call.receiver), Expr::MethodCall(last) if super::iterators::is_adapter(last) || last.method == "iter");
        if is_chain
            && self.is_iterator(&call.receiver)
            && self.range_limits(&call.receiver).is_none()
        {
            let what = format!("an iterator's `{name}`");
            return Err(unsupported(name, &what, "walk the items with `for`"));
        }
        if let ("get" | "get_mut", Some(Expr::Range(range))) =
            (&*name.to_string(), call.args.first().map(bare))
        {
            return self.get_range(call, range);
        }
        self.located_call(call, quote!(.__value()))
    }

    /// `get` or `get_mut` of a slice's `range`.
    fn get_range(&mut self, call: &ExprMethodCall, range: &syn::ExprRange) -> Result<TokenStream> {
        let [items, start, end] = ["items", "start", "end"].map(|name| self.fresh(name));
        let (receiver, limits) = (&call.receiver, range.limits);
        let mutability = (call.method == "get_mut").then(|| quote!(mut));
        let first = range.start.as_ref().map_or(quote!(0), |start| quote!(#start));
        let last = range.end.as_ref().map_or(quote!(#items.len()), |end| quote!(#end));
        let fits = match limits {
            syn::RangeLimits::Closed(_) => quote!(#end < #items.len() && #start <= #end + 1),
            syn::RangeLimits::HalfOpen(_) => quote!(#end <= #items.len() && #start <= #end),
        };
        self.value(&syn::parse_quote_spanned!(call.method.span()=> {
            let #items = &#mutability #receiver[..];
            let (#start, #end): (usize, usize) = (#first, #last);
            if #fits { Some(&#mutability #items[#start #limits #end]) } else { None }
        }))
    }

    /// A call of the method that its locator finds, whose result is followed by `unwrap`.
    fn located_call(&mut self, call: &ExprMethodCall, unwrap: TokenStream) -> Result<TokenStream> {
        let (name, generics) = (&call.method, &call.turbofish);
        let (span, scope, here) = (name.span(), tokens::scope(), located(name.span()));
        let (locator, expansion) = (tokens::locator_name(name), tokens::expansion_name(name));
        let [receiver, table, passing, kind] =
            ["receiver", "table", "passing", "kind"].map(|n| self.fresh(n));
        let place = self.place_for(&call.receiver, &quote!(#kind.is_mutable()))?;
        // Rustc learns what kind of `self` the method takes only after it has typed the receiver.
        let (guess, confirm) = match super::place::is_indexed(&call.receiver) {
            true => (quote!(let #kind = __cube::Receiving::UNKNOWN;), quote!(#kind.is(&#passing);)),
            false => Default::default(),
        };
        let (arguments, original) = (self.arguments(&call.args)?, hidden("original"));
        let returned = self.or_leave(quote_spanned! {span=>
            #table.#expansion #generics(#passing.pass(&#receiver, #scope), #(#arguments,)* #here)
        });
        Ok(quote_spanned!(span=> {
            #guess
            let #receiver = __cube::receiver(&#place, #scope);
            let (#table, #passing) = __cube::locate(&#receiver, |#original| {
                __cube::give_its_impl_a_cube_attribute_or_call_it_in_comptime!((*#original).#locator)
            });
            #confirm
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
