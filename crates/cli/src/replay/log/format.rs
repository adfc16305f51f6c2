//! Compiles a preset or a template to the layouts that a line may have.

use super::{
    directive::Directive,
    fields::{Field, Slots, Values},
    json::Tree,
    keys::Keys,
    presets::preset,
    quoted,
    text::Pattern,
};

const MAX_TEMPLATE_BYTES: usize = 16 << 10;

/// A template needs one field of each of these.
const REQUIRED: [(&[Field], &str); 3] = [
    (&[Field::LocalTime, Field::EndTime, Field::StartTime], "time: $time_local, $time_iso8601, $msec or $start_time"),
    (&[Field::RequestLine, Field::Target, Field::Path], "path: $request, $request_uri or $uri"),
    (&[Field::RequestLine, Field::Method], "method: $request or $request_method"),
];

pub(super) struct Format {
    pub(super) description: &'static str,
    pub(super) layouts: Vec<Layout>,
    pub(super) has_escapes: bool,
}

impl Format {
    pub(super) fn new(format: &str, keys: &Keys) -> Result<Self, String> {
        if let Some(preset) = preset(format) {
            let layouts = preset.templates.iter().map(|template| Layout::new(template, is_json(template), keys));
            let layouts = layouts.collect::<Result<_, _>>()?;
            return Ok(Self { description: preset.description, layouts, has_escapes: preset.has_escapes });
        }
        if format.len() > MAX_TEMPLATE_BYTES {
            return Err("it is longer than 16 KiB".into());
        }
        if !format.contains('$') {
            return Err(format!(
                "{} is not combined, main, envoy, caddy or trace, and has no $variable; put a format in single quotes",
                quoted(format)
            ));
        }
        let Directive { template, has_escapes } = Directive::new(format)?;
        let template = template.trim();
        let mut layouts = vec![Layout::new(template, is_json(template), keys)?];
        if is_json(template) {
            // Without `escape=json`, nginx fills such a template with `\x22` and bare dashes, which are not JSON.
            layouts.extend(Layout::new(template, false, keys));
        }
        Ok(Self { description: "a line in the format that --format gives", layouts, has_escapes })
    }
}

fn is_json(template: &str) -> bool {
    template.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}

/// One arrangement of fields in a line.
pub(super) struct Layout {
    shape: Shape,
    fields: Slots,
}

enum Shape {
    Text(Pattern),
    Json(Tree),
}

impl Layout {
    fn new(template: &str, is_json: bool, keys: &Keys) -> Result<Self, String> {
        let mut fields = Slots::default();
        let shape = if is_json {
            Shape::Json(Tree::new(template, keys, &mut fields)?)
        } else {
            Shape::Text(Pattern::new(template, keys, &mut fields)?)
        };
        match REQUIRED.iter().find(|(any, _)| !fields.has_any(any)) {
            Some((_, missing)) => Err(format!("it needs a variable for the {missing}")),
            None => Ok(Self { shape, fields }),
        }
    }

    pub(super) fn fields(&self) -> &Slots {
        &self.fields
    }

    /// Puts the fields of `line` in `values`, and says whether the line has this layout.
    pub(super) fn find<'a>(&self, line: &'a str, values: &mut Values<'a>) -> bool {
        match &self.shape {
            Shape::Text(pattern) => pattern.find(line, values).is_some(),
            Shape::Json(tree) => tree.find(line, values),
        }
    }
}
