//! Reads one item's page of rustdoc's HTML. Its JSON would be easier, but needs a nightly compiler.

/// The sections whose `impl`s were written for the item. The others are auto and blanket ones.
const WRITTEN: [&str; 3] = ["trait-implementations", "foreign-impls", "implementors"];

/// Where the page's link says that its item is defined.
pub enum Origin<'a> {
    /// In a crate that was documented here, at this file and line.
    Crate {
        name: &'a str,
        place: &'a str,
    },
    ThirdParty,
    /// A re-export has no link if its own crate was documented later.
    Unknown,
}

pub fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

pub fn origin(html: &str) -> Origin<'_> {
    let heading = between(html, "class=\"sub-heading\"", "item-decl").unwrap_or_default();
    let Some(link) = between(heading, "class=\"src\" href=\"", "\"") else {
        return Origin::Unknown;
    };
    match link.trim_start_matches("../").strip_prefix("src/").and_then(|to| to.split_once('/')) {
        Some((name, place)) => Origin::Crate { name, place },
        None => Origin::ThirdParty,
    }
}

/// The item's head, and a line for each of its fields, variants or trait items.
pub fn declaration(html: &str) -> Option<Vec<String>> {
    let whole = text(between(html, "item-decl\">", "</pre>")?);
    let Some((head, body)) = whole.strip_suffix('}').and_then(|rest| rest.split_once(" {")) else {
        return Some(vec![whole]);
    };
    let has = |keyword| head.split(' ').any(|word| word == keyword);
    let separator = match () {
        () if has("trait") => ';',
        () if has("struct") || has("enum") || has("union") => ',',
        () => return Some(vec![whole]),
    };
    let members = split(body, separator).into_iter().map(|member| format!("{{ {member} }}"));
    Some([head.trim_end_matches(',').into()].into_iter().chain(members).collect())
}

/// Cuts at each `separator` that is outside all brackets, and after each block.
fn split(body: &str, separator: char) -> Vec<&str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, letter) in body.char_indices() {
        match letter {
            '>' if body[..at].ends_with('-') => {}
            '(' | '[' | '{' | '<' => depth += 1,
            ')' | ']' | '}' | '>' => depth -= 1,
            _ => {}
        }
        if depth == 0 && (letter == separator || letter == '}') {
            parts.push(&body[start..=at]);
            start = at + 1;
        }
    }
    parts.push(&body[start..]);
    let trimmed = parts.into_iter().map(|part| part.trim_end_matches(separator).trim());
    trimmed.filter(|part| !part.is_empty()).collect()
}

/// The trait's name in the head of an `impl` of one.
fn trait_name(head: &str) -> &str {
    let rest = head.split_once("impl").map_or(head, |(_, rest)| rest);
    let name = split(rest, ' ').into_iter().find(|word| !word.starts_with('<'));
    name.and_then(|name| name.split('<').next()).unwrap_or_default()
}

/// A line for each inherent method or constant, each `impl` of a trait that `is_shown`, and each
/// associated type of one.
pub fn impls(html: &str, is_shown: impl Fn(&str) -> bool) -> Vec<String> {
    let mut lines = Vec::new();
    for section in html.split("<h2 id=\"").skip(1) {
        let id = section.split('"').next().unwrap_or_default();
        let is_inherent = id == "implementations";
        if !is_inherent && !WRITTEN.contains(&id) {
            continue;
        }
        for block in section.split("<h3 class=\"code-header\">").skip(1) {
            let header = |html: &str, end| text(html.split(end).next().unwrap_or_default());
            let head = header(block, "</h3>");
            // `StructuralPartialEq` is an unstable marker that `derive(PartialEq)` adds.
            let name = trait_name(&head);
            if !is_inherent && (!is_shown(name) || name == "StructuralPartialEq") {
                continue;
            }
            let members = block.split("<h4 class=\"code-header\">").skip(1);
            let members = members.map(|member| header(member, "</h4>"));
            // A trait's methods are listed once, with the trait.
            let listed = members.filter(|member| is_inherent || member.starts_with("type "));
            lines.extend(listed.map(|member| format!("{head} {{ {member} }}")));
            lines.extend((!is_inherent).then_some(head));
        }
    }
    lines
}

/// The code in some HTML, on one line, without line comments or the commas that end lists.
pub fn text(html: &str) -> String {
    let mut parts = html.split('<');
    let (mut plain, mut is_label) = (String::from(parts.next().unwrap_or_default()), false);
    for (tag, words) in parts.filter_map(|part| part.split_once('>')) {
        // A long declaration has a button with a label, such as "Show 39 methods".
        is_label = tag.starts_with("summary") || is_label && tag != "/summary";
        plain += if tag.starts_with("div") || tag == "/div" { " " } else { "" };
        plain += if is_label { "" } else { words };
    }
    let code = plain.lines().filter(|line| !line.trim_start().starts_with("//"));
    let mut line = Vec::from_iter(code.flat_map(str::split_whitespace)).join(" ");
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&amp;", "&")];
    let lists = [("( ", "("), (", )", ")"), (", }", " }"), (", {", " {"), (",;", ";")];
    for (from, to) in entities.into_iter().chain(lists) {
        line = line.replace(from, to);
    }
    line.trim_end_matches(',').into()
}
