//! Takes the template out of a `log_format` directive that was pasted from nginx.conf.

pub(super) struct Directive {
    pub(super) template: String,
    pub(super) has_escapes: bool,
}

impl Directive {
    /// `text` is a whole directive, its quoted strings, or a bare template.
    pub(super) fn new(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let mut directive = Self { template: String::new(), has_escapes: true };
        let mut rest = match text.strip_prefix("log_format").filter(|rest| rest.starts_with(char::is_whitespace)) {
            Some(rest) => {
                let (words, strings) = rest.split_at(rest.find(['\'', '"']).ok_or("the directive has no string")?);
                directive.has_escapes = !words.contains("escape=none");
                strings
            }
            None if text.starts_with('\'') => text,
            None => return Ok(Self { template: text.into(), ..directive }),
        };
        while !matches!(rest, "" | ";") {
            rest = match rest.strip_prefix('#') {
                Some(comment) => comment.split_once('\n').map_or("", |(_, rest)| rest),
                None => directive.add_string(rest).ok_or("the directive's quotes do not match")?,
            }
            .trim_start();
        }
        Ok(directive)
    }

    /// Adds the quoted string that `text` starts with, and gives what follows it.
    fn add_string<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let mut characters = text.chars();
        let quote = characters.next().filter(|quote| matches!(quote, '\'' | '"'))?;
        loop {
            match characters.next()? {
                end if end == quote => return Some(characters.as_str()),
                '\\' => match characters.next()? {
                    't' => self.template.push('\t'),
                    itself @ ('\'' | '"' | '\\') => self.template.push(itself),
                    other => self.template.extend(['\\', other]),
                },
                other => self.template.push(other),
            }
        }
    }
}
