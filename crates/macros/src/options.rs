//! What is written inside the attribute's parentheses.

use proc_macro2::TokenStream;
use syn::{
    Error, Expr, ExprLit, Ident, Lit, LitStr, Path, Result, Token,
    ext::IdentExt,
    parenthesized,
    parse::{Parse, ParseStream, Parser},
    parse_quote, token,
};

/// Each option, as it is written.
const USAGE: [(&str, &str); 16] = [
    ("name", "name = \"orders\""),
    ("block_handler", "block_handler = busy"),
    ("fallback", "fallback = recover"),
    ("fallback_args", "fallback_args(id)"),
    ("is_failure", "is_failure = MyError::is_outage"),
    ("timeout", "timeout = Duration::from_secs(2)"),
    ("args", "args(user_id)"),
    ("origin", "origin = tenant"),
    ("tier", "tier = plan"),
    ("count", "count = items.len()"),
    ("prioritized", "prioritized"),
    ("inbound", "inbound"),
    ("blocking", "blocking"),
    ("resource_type", "resource_type = ResourceType::Database"),
    ("sentinel", "sentinel = self.sentinel"),
    ("crate", "crate = path::to::tower_sentinel"),
];

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) name: Option<Expr>,
    pub(crate) block_handler: Option<Expr>,
    pub(crate) fallback: Option<Expr>,
    pub(crate) fallback_args: Vec<Expr>,
    pub(crate) is_failure: Option<Expr>,
    pub(crate) timeout: Option<Expr>,
    pub(crate) args: Vec<Expr>,
    pub(crate) origin: Option<Expr>,
    pub(crate) tier: Option<Expr>,
    pub(crate) count: Option<Expr>,
    pub(crate) prioritized: Option<Expr>,
    pub(crate) resource_type: Option<Expr>,
    pub(crate) sentinel: Option<Expr>,
    krate: Option<Path>,
    given: Vec<Ident>,
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        let parser = |input: ParseStream<'_>| {
            while !input.is_empty() {
                options.parse_one(input)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(())
        };
        parser.parse2(tokens)?;
        if let (Some(key), None) = (options.key("fallback_args"), &options.fallback) {
            return Err(Error::new(key.span(), "`fallback_args` needs a `fallback` to pass them to"));
        }
        Ok(options)
    }

    /// The token that names `option`, if it is given.
    pub(crate) fn key(&self, option: &str) -> Option<&Ident> {
        self.given.iter().find(|key| *key == option)
    }

    /// The path of the `tower_sentinel` crate.
    pub(crate) fn krate(&self) -> Path {
        self.krate.clone().unwrap_or_else(|| parse_quote!(::tower_sentinel))
    }

    fn parse_one(&mut self, input: ParseStream<'_>) -> Result<()> {
        if input.peek(LitStr) {
            let name: LitStr = input.parse()?;
            return Err(Error::new(name.span(), format!("write the name as `name = {}`", name.token())));
        }
        let key = Ident::parse_any(input).map_err(|error| Error::new(error.span(), "expected an option's name"))?;
        let Some((option, usage)) = USAGE.into_iter().find(|(option, _)| key == option) else {
            return Err(unknown(&key));
        };
        if self.key(option).is_some() {
            return Err(Error::new(key.span(), format!("`{option}` is given twice")));
        }
        let value = Value { input, key: &key, usage };
        match option {
            "name" => self.name = Some(value.name()?),
            "block_handler" => self.block_handler = Some(value.code("a function, without quotes")?),
            "fallback" => self.fallback = Some(value.code("a function, without quotes")?),
            "fallback_args" => self.fallback_args = value.list()?,
            "is_failure" => self.is_failure = Some(value.code("a function, without quotes")?),
            "timeout" => self.timeout = Some(value.code("a `Duration`")?),
            "args" => self.args = value.list()?,
            "origin" => self.origin = Some(value.assigned()?),
            "tier" => self.tier = Some(value.assigned()?),
            "count" => self.count = Some(value.assigned()?),
            "prioritized" if input.peek(Token![=]) => self.prioritized = Some(value.assigned()?),
            "prioritized" => self.prioritized = Some(parse_quote!(true)),
            "resource_type" => self.resource_type = Some(value.code("a `ResourceType`")?),
            "sentinel" => self.sentinel = Some(value.code("a `Sentinel`")?),
            "crate" if input.peek2(LitStr) => return Err(value.misuse("takes a path, without quotes")),
            "crate" => self.krate = Some(value.assigned()?),
            _ if input.peek(Token![=]) || input.peek(token::Paren) => return Err(value.misuse("takes no value")),
            _ => {}
        }
        self.given.push(key);
        Ok(())
    }
}

/// What follows an option's name.
struct Value<'a> {
    input: ParseStream<'a>,
    key: &'a Ident,
    usage: &'static str,
}

impl Value<'_> {
    fn assigned<T: Parse>(&self) -> Result<T> {
        self.input.parse::<Token![=]>().map_err(|_| self.misuse("needs a value"))?;
        self.input.parse()
    }

    fn name(&self) -> Result<Expr> {
        match self.assigned()? {
            Expr::Lit(ExprLit { lit: Lit::Str(name), .. }) if name.value().trim().is_empty() => Err(Error::new(
                name.span(),
                "a resource's name cannot be blank; leave `name` out to use the function's path",
            )),
            name => Ok(name),
        }
    }

    /// A value that no literal can be.
    fn code(&self, expected: &str) -> Result<Expr> {
        match self.assigned()? {
            Expr::Lit(literal) => Err(Error::new_spanned(literal, self.misuse(&format!("takes {expected}")))),
            code => Ok(code),
        }
    }

    fn list(&self) -> Result<Vec<Expr>> {
        if !self.input.peek(token::Paren) {
            return Err(self.misuse("takes a list in parentheses"));
        }
        let list;
        parenthesized!(list in self.input);
        Ok(list.parse_terminated(Expr::parse, Token![,])?.into_iter().collect())
    }

    fn misuse(&self, problem: &str) -> Error {
        Error::new(self.key.span(), format!("`{}` {problem}, as in `{}`", self.key, self.usage))
    }
}

fn unknown(key: &Ident) -> Error {
    // People who know Java's `@SentinelResource` will try its names.
    let ours = match &*key.to_string().replace('_', "").to_lowercase() {
        "value" | "resource" => Some("name"),
        "blockhandler" => Some("block_handler"),
        "defaultfallback" => Some("fallback"),
        "entrytype" => Some("inbound"),
        "resourcetype" => Some("resource_type"),
        "exceptionstotrace" | "exceptionstoignore" => Some("is_failure"),
        _ => None,
    };
    let hint = match ours {
        Some(option) => format!("use `{option}`"),
        None => format!("the options are {}", USAGE.map(|(option, _)| option).join(", ")),
    };
    Error::new(key.span(), format!("there is no option `{key}`; {hint}"))
}
