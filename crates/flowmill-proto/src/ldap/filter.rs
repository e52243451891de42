//! A search filter as text, and which attributes are secrets.

use ldap_parser::filter::{AttributeValueAssertion, Filter, Substring};

use crate::detect::contains;

/// Whether an attribute holds passwords or their hashes, as `userPassword` and `unicodePwd` do.
pub(super) fn is_secret(attribute: &str) -> bool {
    ["password", "pwd", "secret", "credentials"].iter().any(|word| contains(attribute.as_bytes(), word))
}

/// A filter much as RFC 4515 writes it, without escapes and without the values of secrets.
pub(super) fn text_of(filter: &Filter<'_>) -> Vec<u8> {
    let mut text: Vec<u8> = Vec::new();
    write(filter, &mut text);
    text
}

fn write_assertion(assertion: &AttributeValueAssertion<'_>, sign: &[u8], out: &mut Vec<u8>) {
    let attribute = &assertion.attribute_desc.0;
    let value: &[u8] = if is_secret(attribute) { b"..." } else { &assertion.assertion_value };
    out.extend([attribute.as_bytes(), sign, value].concat());
}

/// The parser has limited the depth.
fn write(filter: &Filter<'_>, out: &mut Vec<u8>) {
    out.push(b'(');
    match filter {
        Filter::EqualityMatch(assertion) => write_assertion(assertion, b"=", out),
        Filter::GreaterOrEqual(assertion) => write_assertion(assertion, b">=", out),
        Filter::LessOrEqual(assertion) => write_assertion(assertion, b"<=", out),
        Filter::ApproxMatch(assertion) => write_assertion(assertion, b"~=", out),
        Filter::Present(attribute) => out.extend(attribute.0.bytes().chain(*b"=*")),
        Filter::And(parts) | Filter::Or(parts) => {
            out.push(if matches!(filter, Filter::And(_)) { b'&' } else { b'|' });
            parts.iter().for_each(|part| write(part, out));
        }
        Filter::Not(part) => {
            out.push(b'!');
            write(part, out);
        }
        Filter::Substrings(pattern) => {
            out.extend(pattern.filter_type.0.bytes().chain(*b"="));
            for part in &pattern.substrings {
                let (Substring::Initial(text) | Substring::Any(text) | Substring::Final(text)) = part;
                out.extend((!matches!(part, Substring::Initial(_))).then_some(b'*').iter().chain(&*text.0));
            }
            out.extend((!matches!(pattern.substrings.last(), Some(Substring::Final(_)))).then_some(b'*'));
        }
        Filter::ExtensibleMatch(rule) => {
            let attribute = rule.rule_type.as_ref().map_or("", |name| &name.0);
            let name = rule.matching_rule.as_ref().map_or("", |name| &name.0);
            out.extend(format!("{attribute}:{name}:=").as_bytes().iter().chain(&*rule.assertion_value.0));
        }
    }
    out.push(b')');
}
