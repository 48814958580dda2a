//! Converts HTML to text in one pass over the tokens. No tree is built, since building one takes quadratic time on deep
//! nesting, and walking it takes a deep stack.

use std::borrow::Cow;
use std::mem::take;

use html5gum::{DefaultEmitter, StartTag, State, Token, Tokenizer};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

const MAX_LINK_BYTES: usize = 2_000;
const MAX_INDENT: usize = 8;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    Markdown,
    Text,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    #[default]
    None,
    Space,
    Line,
    Paragraph,
}

/// Gaps and opening marks wait for the next word, so an empty element leaves nothing behind.
#[derive(Default)]
struct Writer {
    text: String,
    is_markdown: bool,
    gap: Gap,
    /// The mark of a heading, an item or a row.
    lead: String,
    spans: Vec<Span>,
    /// The next number of each open list, if it is ordered.
    lists: Vec<Option<usize>>,
    /// The number of cells so far in the open row.
    cells: usize,
    is_first_row: bool,
    is_in_cell: bool,
    is_preformatted: bool,
}

/// An open link or piece of code.
struct Span {
    tag: &'static str,
    opening: Option<&'static str>,
    closing: String,
}

/// Converts a page, and stops once the text is longer than `max_bytes`.
pub(super) fn readable(html: &str, url: &Url, mode: Mode, max_bytes: usize) -> String {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let mut tokens = Tokenizer::new_with_emitter(html, emitter);
    let mut writer = Writer { is_markdown: mode == Mode::Markdown, ..Writer::default() };
    let mut base = None;
    // The element whose content is not shown, and how many of its name are open.
    let mut skipped = Vec::new();
    let mut depth = 0_usize;
    while writer.text.len() <= max_bytes
        && let Some(Ok(token)) = tokens.next()
    {
        match token {
            Token::StartTag(tag) => {
                if tag.self_closing || *tag.name == b"noscript" {
                    tokens.set_state(State::Data);
                }
                match &*String::from_utf8_lossy(&tag.name) {
                    _ if depth > 0 => depth += usize::from(*tag.name == skipped && !tag.self_closing),
                    "script" | "style" | "template" | "svg" | "iframe" | "noembed" | "select" => {
                        skipped = tag.name.to_vec();
                        depth = usize::from(!tag.self_closing);
                    }
                    "base" => base = base.or_else(|| link(&tag, "href", url)),
                    name => writer.start(name, &tag, base.as_ref().unwrap_or(url)),
                }
            }
            Token::EndTag(tag) if depth > 0 => depth -= usize::from(*tag.name == skipped),
            Token::EndTag(tag) => writer.end(&String::from_utf8_lossy(&tag.name)),
            Token::String(text) if depth == 0 => writer.prose(&String::from_utf8_lossy(&text)),
            _ => {}
        }
    }
    ["a", "code", "pre"].into_iter().for_each(|name| writer.end(name));
    writer.text
}

pub(super) fn attribute<'a>(tag: &'a StartTag<()>, name: &str) -> Option<Cow<'a, str>> {
    tag.attributes.get(name.as_bytes()).map(|value| String::from_utf8_lossy(value))
}

fn link(tag: &StartTag<()>, name: &str, base: &Url) -> Option<Url> {
    let url = base.join(&attribute(tag, name).filter(|target| !target.starts_with('#'))?).ok()?;
    (matches!(url.scheme(), "http" | "https" | "mailto") && url.as_str().len() <= MAX_LINK_BYTES)
        .then_some(url)
}

fn destination(url: &Url) -> String {
    format!("]({})", url.as_str().replace('(', "%28").replace(')', "%29"))
}

fn gap_around(name: &str) -> Gap {
    match name {
        "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "title" | "p" | "pre" | "blockquote" | "hr" | "table"
        | "ul" | "ol" | "dl" | "figure" | "article" | "section" | "main" | "nav" | "aside" | "header"
        | "footer" => Gap::Paragraph,
        "br" | "div" | "li" | "dt" | "dd" | "tr" | "caption" | "figcaption" | "details" | "summary"
        | "form" | "fieldset" | "legend" | "address" | "center" => Gap::Line,
        "td" | "th" | "button" | "input" | "label" | "textarea" => Gap::Space,
        _ => Gap::None,
    }
}

impl Writer {
    fn start(&mut self, name: &str, tag: &StartTag<()>, base: &Url) {
        match name {
            "br" | "div" if self.is_preformatted && (name == "br" || !self.text.ends_with('\n')) => {
                return self.text.push('\n');
            }
            _ if self.is_preformatted => return,
            "tr" | "table" => self.end_row(),
            _ => {}
        }
        self.part(name);
        match name {
            "title" => self.lead = "Title: ".into(),
            "ul" => self.lists.push(None),
            "ol" => self.lists.push(Some(attribute(tag, "start").and_then(|n| n.parse().ok()).unwrap_or(1))),
            "li" => self.start_item(),
            "table" => self.is_first_row = true,
            "td" | "th" => self.start_cell(),
            "pre" => {
                self.word(if self.is_markdown { "```\n" } else { "" });
                self.is_preformatted = true;
            }
            _ if !self.is_markdown => {}
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" if self.spans.is_empty() => {
                self.lead = "#".repeat(name[1..].parse().unwrap_or(1)) + " ";
            }
            "blockquote" => self.lead = "> ".into(),
            "code" => self.open("code", "`", Some("`".into())),
            "a" => self.open("a", "[", link(tag, "href", base).as_ref().map(destination)),
            "img" => {
                self.open("img", "![", Some(link(tag, "src", base).as_ref().map_or("]".into(), destination)));
                self.prose(&attribute(tag, "alt").unwrap_or_default());
                self.close("img");
            }
            _ => {}
        }
    }

    fn end(&mut self, name: &str) {
        match name {
            "pre" if take(&mut self.is_preformatted) => {
                self.text.truncate(self.text.trim_end().len());
                self.text += if self.is_markdown { "\n```" } else { "" };
            }
            _ if self.is_preformatted => return,
            "a" | "code" => self.close(name),
            "ul" | "ol" => drop(self.lists.pop()),
            "tr" | "table" => self.end_row(),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "title" | "li" | "blockquote" => self.lead.clear(),
            _ => {}
        }
        self.part(name);
    }

    /// Leaves the gap that this element has on each side, as far as what encloses it allows.
    fn part(&mut self, name: &str) {
        let is_in_link = self.spans.iter().any(|span| span.opening.is_none());
        let widest = if self.is_in_cell || is_in_link {
            Gap::Space
        } else if self.lists.is_empty() {
            Gap::Paragraph
        } else {
            Gap::Line
        };
        self.gap = self.gap.max(gap_around(name).min(widest));
    }

    fn start_item(&mut self) {
        self.lead = "  ".repeat(self.lists.len().saturating_sub(1).min(MAX_INDENT));
        match self.lists.last_mut() {
            Some(Some(number)) => {
                self.lead += &format!("{number}. ");
                *number = number.saturating_add(1);
            }
            _ => self.lead += "- ",
        }
    }

    fn start_cell(&mut self) {
        self.word("|");
        self.cells += 1;
        self.is_in_cell = true;
        self.gap = Gap::Space;
    }

    fn end_row(&mut self) {
        self.is_in_cell = false;
        if let cells @ 1.. = take(&mut self.cells) {
            self.text += " |";
            if take(&mut self.is_first_row) && self.is_markdown {
                self.text += &format!("\n|{}", "---|".repeat(cells));
            }
        }
    }

    /// Neither links nor code nest, so at most one of each is open.
    fn open(&mut self, tag: &'static str, opening: &'static str, closing: Option<String>) {
        self.close(tag);
        self.spans.extend(closing.map(|closing| Span { tag, opening: Some(opening), closing }));
    }

    fn close(&mut self, tag: &str) {
        let from = self.spans.iter().position(|span| span.tag == tag).unwrap_or(self.spans.len());
        self.text.extend(
            self.spans.drain(from..).rev().filter(|span| span.opening.is_none()).map(|span| span.closing),
        );
    }

    fn prose(&mut self, text: &str) {
        if self.is_preformatted {
            let is_first = self.text.ends_with("```\n");
            return self.text.push_str(if is_first { text.trim_start_matches('\n') } else { text });
        }
        for (index, word) in text.split(char::is_whitespace).enumerate() {
            if index > 0 {
                self.gap = self.gap.max(Gap::Space);
            }
            if !word.is_empty() {
                self.word(word);
            }
        }
    }

    fn word(&mut self, word: &str) {
        self.text += match take(&mut self.gap) {
            _ if self.text.is_empty() => "",
            Gap::None => "",
            Gap::Space => " ",
            Gap::Line => "\n",
            Gap::Paragraph => "\n\n",
        };
        self.text += &take(&mut self.lead);
        self.text.extend(self.spans.iter_mut().filter_map(|span| span.opening.take()));
        self.text += word;
    }
}
