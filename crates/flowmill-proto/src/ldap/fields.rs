//! What events, filters and rules see of an LDAP exchange.

use std::borrow::Cow;

use flowmill_core::Fields;
use flowmill_core::Keyword::Name;
use ldap_parser::filter::AttributeValue;
use ldap_parser::ldap::{AuthenticationChoice, LdapResult, ProtocolOp};

use super::LdapExchange;
use super::filter::{is_secret, text_of};
use super::message::{OPERATIONS, entry_of, parse, result_of};
use crate::common::names::{Names, name_of, name_or_number};
use crate::common::variant;

/// RFC 4511, 4.1.9.
const RESULTS: Names = &[
    ("success", 0),
    ("operations_error", 1),
    ("protocol_error", 2),
    ("time_limit_exceeded", 3),
    ("size_limit_exceeded", 4),
    ("compare_false", 5),
    ("compare_true", 6),
    ("auth_method_not_supported", 7),
    ("stronger_auth_required", 8),
    ("referral", 10),
    ("admin_limit_exceeded", 11),
    ("unavailable_critical_extension", 12),
    ("confidentiality_required", 13),
    ("sasl_bind_in_progress", 14),
    ("no_such_attribute", 16),
    ("undefined_attribute_type", 17),
    ("inappropriate_matching", 18),
    ("constraint_violation", 19),
    ("attribute_or_value_exists", 20),
    ("invalid_attribute_syntax", 21),
    ("no_such_object", 32),
    ("alias_problem", 33),
    ("invalid_dns_syntax", 34),
    ("alias_dereferencing_problem", 36),
    ("inappropriate_authentication", 48),
    ("invalid_credentials", 49),
    ("insufficient_access_rights", 50),
    ("busy", 51),
    ("unavailable", 52),
    ("unwilling_to_perform", 53),
    ("loop_detect", 54),
    ("naming_violation", 64),
    ("object_class_violation", 65),
    ("not_allowed_on_non_leaf", 66),
    ("not_allowed_on_rdn", 67),
    ("entry_already_exists", 68),
    ("object_class_mods_prohibited", 69),
    ("affects_multiple_dsas", 71),
    ("other", 80),
];
const CHANGES: Names = &[("add", 0), ("delete", 1), ("replace", 2), ("increment", 3)];

/// A message's operation, if it is of this kind.
macro_rules! operation {
    ($message:ident, $kind:ident) => {
        variant!(&$message.protocol_op, ProtocolOp::$kind(content) => content)
    };
}

/// The result of a response, if that has this one of [`OPERATIONS`].
fn result_if<'a, 'b>(response: &'a ProtocolOp<'b>, operation: u32) -> Option<&'a LdapResult<'b>> {
    result_of(response).filter(|_| response.tag().0 == operation)
}

fn code_of(result: &LdapResult<'_>) -> Cow<'static, str> {
    name_or_number(RESULTS, result.result_code.0)
}

fn write_values(out: &mut dyn Fields, name: &'static str, attribute: &str, values: &[AttributeValue<'_>]) {
    if values.is_empty() {
        return;
    }
    let is_secret = is_secret(attribute);
    out.open_list(name);
    values.iter().for_each(|value| out.bytes_or_password("value", &value.0, is_secret));
    out.close();
}

/// The attributes that an operation names.
fn attributes_of<'a>(operation: &'a ProtocolOp<'_>) -> Vec<&'a str> {
    match operation {
        ProtocolOp::SearchRequest(request) => request.attributes.iter().map(|name| &*name.0).collect(),
        ProtocolOp::SearchResultEntry(entry) => {
            entry.attributes.iter().map(|one| &*one.attr_type.0).collect()
        }
        ProtocolOp::ModifyRequest(request) => {
            request.changes.iter().map(|one| &*one.modification.attr_type.0).collect()
        }
        ProtocolOp::AddRequest(request) => request.attributes.iter().map(|one| &*one.attr_type.0).collect(),
        ProtocolOp::CompareRequest(request) => vec![&request.ava.attribute_desc.0],
        _ => Vec::new(),
    }
}

flowmill_core::fields! {
    LdapExchange as exchange {
        request: group(request in exchange.request().and_then(parse)).to_server() {
            message_id: number = request.message_id.0,
            operation: text.keywords(&[]) = name_of(OPERATIONS, request.protocol_op.tag().0),
            operation_number: number.for_rules().keywords(&[Name("ldap.request.operation")]).names(OPERATIONS)
                = request.protocol_op.tag().0,
            dn: text.for_rules() = entry_of(&request.protocol_op),
            attribute_type: texts.for_rules() = attributes_of(&request.protocol_op),
            bind_request: group(bind in operation!(request, BindRequest)) {
                version: number = bind.version,
                name: text = bind.name.0,
                password: password = variant!(&bind.authentication, AuthenticationChoice::Simple(password) => password),
                sasl: group(sasl in variant!(&bind.authentication, AuthenticationChoice::Sasl(sasl) => sasl)) {
                    mechanism: text = sasl.mechanism.0,
                    credentials: password = sasl.credentials,
                },
            },
            search_request: group(search in operation!(request, SearchRequest)) {
                base_object: text = search.base_object.0,
                scope: number = search.scope.0,
                deref_alias: number = search.deref_aliases.0,
                size_limit: number = search.size_limit,
                time_limit: number = search.time_limit,
                types_only: flag = search.types_only,
                filter_text: text = text_of(&search.filter),
                attributes: texts = attributes_of(&request.protocol_op),
            },
            modify_request: group(modify in operation!(request, ModifyRequest)) {
                object: text = modify.object.0,
                changes: list(change in &modify.changes) {
                    operation: text = name_or_number(CHANGES, change.operation.0),
                    modification: group(attribute in [&change.modification]) {
                        attribute_type: text = attribute.attr_type.0,
                        attribute_values: written
                            = |out| write_values(out, "attribute_values", &attribute.attr_type.0, &attribute.attr_vals),
                    },
                },
            },
            add_request: group(add in operation!(request, AddRequest)) {
                entry: text = add.entry.0,
                attributes: list(attribute in &add.attributes) {
                    name: text = attribute.attr_type.0,
                    values: written = |out| write_values(out, "values", &attribute.attr_type.0, &attribute.attr_vals),
                },
            },
            del_request: group(name in operation!(request, DelRequest)) { dn: text = name.0 },
            mod_dn_request: group(rename in operation!(request, ModDnRequest)) {
                entry: text = rename.entry.0,
                new_rdn: text = rename.newrdn.0,
                delete_old_rdn: flag = rename.deleteoldrdn,
                new_superior: text = rename.newsuperior.as_ref().map(|name| &name.0),
            },
            compare_request: group(compare in operation!(request, CompareRequest)) {
                entry: text = compare.entry.0,
                attribute_value_assertion: group(assertion in [&compare.ava]) {
                    description: text = assertion.attribute_desc.0,
                    value: written = |out| {
                        out.bytes_or_password("value", &assertion.assertion_value, is_secret(&assertion.attribute_desc.0))
                    },
                },
            },
            abandon_request: group(id in operation!(request, AbandonRequest)) { message_id: number = id.0 },
            // One of these changes a password (RFC 3062).
            extended_request: group(extended in operation!(request, ExtendedRequest)) {
                name: text = extended.request_name.0,
                value: password = extended.request_value,
            },
        },
        response_count: number.to_client().keywords(&[Name("ldap.responses.count")])
            = exchange.is_done.then_some(exchange.response_count),
        responses: list(response in exchange.responses().filter_map(parse)).to_client() {
            operation: text.keywords(&[]) = name_of(OPERATIONS, response.protocol_op.tag().0),
            message_id: number = exchange.request.is_none().then_some(response.message_id.0),
            operation_number: number.for_rules().keywords(&[Name("ldap.responses.operation")]).names(OPERATIONS).indexed()
                = response.protocol_op.tag().0,
            dn: text.for_rules() = entry_of(&response.protocol_op),
            attribute_type: texts.for_rules() = attributes_of(&response.protocol_op),
            outcome: with(result in result_of(&response.protocol_op)).for_rules() {
                result_code: number.names(RESULTS).indexed() = result.result_code.0,
                message: text = result.diagnostic_message.0,
            },
            search_result_entry: group(entry in operation!(response, SearchResultEntry)) {
                base_object: text = entry.object_name.0,
                attributes: list(attribute in &entry.attributes) {
                    type: text = attribute.attr_type.0,
                    values: written = |out| write_values(out, "values", &attribute.attr_type.0, &attribute.attr_vals),
                },
            },
            bind_response: group(result in result_if(&response.protocol_op, 1)) {
                result_code: text = code_of(result),
                matched_dn: text = result.matched_dn.0,
                message: text = result.diagnostic_message.0,
            },
            search_result_done: group(result in result_if(&response.protocol_op, 5)) {
                result_code: text = code_of(result),
                matched_dn: text = result.matched_dn.0,
                message: text = result.diagnostic_message.0,
            },
            modify_response: group(result in result_if(&response.protocol_op, 7)) {
                result_code: text = code_of(result),
                matched_dn: text = result.matched_dn.0,
                message: text = result.diagnostic_message.0,
            },
            add_response: group(result in result_if(&response.protocol_op, 9)) {
                result_code: text = code_of(result),
                matched_dn: text = result.matched_dn.0,
                message: text = result.diagnostic_message.0,
            },
            del_response: group(result in result_if(&response.protocol_op, 11)) {
                result_code: text = code_of(result),
                matched_dn: text = result.matched_dn.0,
                message: text = result.diagnostic_message.0,
            },
            mod_dn_response: group(result in result_if(&response.protocol_op, 13)) {
                result_code: text = code_of(result),
                matched_dn: text = result.matched_dn.0,
                message: text = result.diagnostic_message.0,
            },
            compare_response: group(result in result_if(&response.protocol_op, 15)) {
                result_code: text = code_of(result),
                matched_dn: text = result.matched_dn.0,
                message: text = result.diagnostic_message.0,
            },
            extended_response: group(result in result_if(&response.protocol_op, 24)) {
                result_code: text = code_of(result),
                matched_dn: text = result.matched_dn.0,
                message: text = result.diagnostic_message.0,
                name: text = operation!(response, ExtendedResponse).and_then(|own| Some(&own.response_name.as_ref()?.0)),
            },
        },
    }

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }
}
