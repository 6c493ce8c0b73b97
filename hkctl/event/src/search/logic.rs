//! Tests joined by `and`, `or` and `not`, as in `--where` and in a Sigma rule's condition.

use std::collections::VecDeque;
use std::fmt;

/// The deepest nesting, since the parser is recursive.
const MAX_DEPTH: usize = 64;

/// Longer signs come before their prefixes.
const SIGNS: [&str; 16] =
    ["==", "!=", "<=", ">=", "!~", "=~", "&&", "||", "=", "<", ">", "~", "!", "(", ")", ","];

#[derive(Clone, Debug)]
pub enum Logic<T> {
    Test(T),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl<T> Logic<T> {
    pub const fn constant(value: bool) -> Self {
        if value { Self::All(Vec::new()) } else { Self::Any(Vec::new()) }
    }

    /// Its value, if that depends on no test.
    pub fn as_constant(&self) -> Option<bool> {
        match self {
            Self::All(parts) if parts.is_empty() => Some(true),
            Self::Any(parts) if parts.is_empty() => Some(false),
            _ => None,
        }
    }

    pub fn negated(self) -> Self {
        self.as_constant().map_or_else(|| Self::Not(self.into()), |value| Self::constant(!value))
    }

    /// Joins the parts with `and` if `all`, or else with `or`, and folds constants.
    pub fn joined(all: bool, parts: impl IntoIterator<Item = Self>) -> Self {
        let mut parts: Vec<_> =
            parts.into_iter().filter(|p| p.as_constant() != Some(all)).collect();
        match parts.len() {
            _ if parts.iter().any(|part| part.as_constant().is_some()) => Self::constant(!all),
            1 => parts.remove(0),
            _ if all => Self::All(parts),
            _ => Self::Any(parts),
        }
    }

    pub fn holds(&self, test: &mut impl FnMut(&T) -> bool) -> bool {
        match self {
            Self::Test(one) => test(one),
            Self::Not(inner) => !inner.holds(test),
            Self::All(parts) => parts.iter().all(|part| part.holds(test)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(test)),
        }
    }

    /// A copy of the expression with each test replaced.
    pub fn substitute<U>(&self, replace: &mut impl FnMut(&T) -> Logic<U>) -> Logic<U> {
        match self {
            Self::Test(one) => replace(one),
            Self::Not(inner) => inner.substitute(replace).negated(),
            Self::All(parts) | Self::Any(parts) => {
                let parts: Vec<_> = parts.iter().map(|part| part.substitute(replace)).collect();
                Logic::joined(matches!(self, Self::All(_)), parts)
            }
        }
    }

    /// Parses an expression. `test` parses one test from the tokens.
    pub fn parse(text: &str, test: ReadTest<'_, T>) -> Result<Self, String> {
        let mut tokens = Tokens::of(text)?;
        let logic = Self::parse_list(&mut tokens, test, false, 0)?;
        match tokens.0.front() {
            None => Ok(logic),
            Some(Token::Sign(")")) => Err("the parentheses do not match".into()),
            Some(token) => Err(format!("`and` or `or` is missing before {token}")),
        }
    }

    fn parse_list(
        tokens: &mut Tokens,
        test: ReadTest<'_, T>,
        all: bool,
        depth: usize,
    ) -> Result<Self, String> {
        let mut parts = Vec::new();
        while parts.is_empty() || tokens.take_any(if all { &["and", "&&"] } else { &["or", "||"] })
        {
            parts.push(match all {
                true => Self::parse_one(tokens, test, depth)?,
                false => Self::parse_list(tokens, test, true, depth)?,
            });
        }
        Ok(Self::joined(all, parts))
    }

    fn parse_one(tokens: &mut Tokens, test: ReadTest<'_, T>, depth: usize) -> Result<Self, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested past the limit of {MAX_DEPTH} levels"));
        }
        if tokens.take_any(&["not", "!"]) {
            return Self::parse_one(tokens, test, depth + 1).map(Self::negated);
        }
        if !tokens.take_any(&["("]) {
            return test(tokens);
        }
        let inner = Self::parse_list(tokens, test, false, depth + 1)?;
        tokens.take_any(&[")"]).then_some(inner).ok_or("the parentheses do not match".into())
    }
}

type ReadTest<'a, T> = &'a mut dyn FnMut(&mut Tokens) -> Result<Logic<T>, String>;

enum Token {
    Word(String),
    Quoted(String),
    Sign(&'static str),
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Word(text) | Self::Quoted(text) => write!(f, "{text:?}"),
            Self::Sign(sign) => write!(f, "{sign:?}"),
        }
    }
}

pub struct Tokens(VecDeque<Token>);

impl Tokens {
    /// Splits text into tokens. A backslash is no escape here, so a regex needs no doubled ones.
    fn of(text: &str) -> Result<Self, String> {
        let sign_at = |text: &str| SIGNS.into_iter().find(|sign| text.starts_with(sign));
        let (mut tokens, mut rest) = (VecDeque::new(), text.trim_start());
        while let Some(first) = rest.chars().next() {
            let (token, len) = if let Some(sign) = sign_at(rest) {
                (Token::Sign(sign), sign.len())
            } else if matches!(first, '"' | '\'') {
                let (quoted, _) = rest[1..].split_once(first).ok_or("a quote is not closed")?;
                (Token::Quoted(quoted.into()), quoted.len() + 2)
            } else if "“”‘’„".contains(first) {
                return Err(format!("{first} is a typographic quote; type \" or '"));
            } else {
                let ends =
                    |&(at, c): &(usize, char)| c.is_whitespace() || sign_at(&rest[at..]).is_some();
                let len = rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at);
                (Token::Word(rest[..len].into()), len)
            };
            tokens.push_back(token);
            rest = rest[len..].trim_start();
        }
        Ok(Self(tokens))
    }

    /// Takes the next token if it is one of these signs or keywords, and says which.
    pub fn take<'a>(&mut self, wanted: &[&'a str]) -> Option<&'a str> {
        let next = match self.0.front()? {
            Token::Word(word) => word.as_str(),
            Token::Sign(sign) => sign,
            Token::Quoted(_) => return None,
        };
        let found = wanted.iter().find(|wanted| wanted.eq_ignore_ascii_case(next))?;
        self.0.pop_front();
        Some(found)
    }

    pub fn take_any(&mut self, wanted: &[&str]) -> bool {
        self.take(wanted).is_some()
    }

    /// Takes a word or a quoted text. `what` says what it should be, for the error.
    pub fn text(&mut self, what: &str) -> Result<String, String> {
        match self.0.pop_front() {
            Some(Token::Word(text) | Token::Quoted(text)) => Ok(text),
            Some(sign) => Err(format!("{what} is missing before {sign}")),
            None => Err(format!("{what} is missing at the end")),
        }
    }
}
