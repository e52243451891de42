//! What events, filters and rules see of a PostgreSQL exchange.

use flowmill_core::Fields;
use flowmill_core::Keyword::Name;

use super::PgsqlExchange;
use super::PgsqlRequest::{Cancel, Gss, Password, Query, Sasl, Startup, Statement, Terminate, Tls};
use super::message::pairs;
use crate::common::names::{Names, name_of};
use crate::common::variant;
use crate::detect::contains;

const AUTHENTICATIONS: Names = &[
    ("authentication_ok", 0),
    ("authentication_kerb5", 2),
    ("authentication_cleartext_password", 3),
    ("authentication_gss", 7),
    ("authentication_gss_continue", 8),
    ("authentication_sspi", 9),
    ("authentication_sasl", 10),
    ("authentication_sasl_continue", 11),
];

/// Suricata writes each parameter as an object whose one key is its name.
fn value_if<'a>((name, value): (&[u8], &'a [u8]), wanted: &str) -> Option<&'a [u8]> {
    name.eq_ignore_ascii_case(wanted.as_bytes()).then_some(value)
}

/// A command such as `ALTER ROLE .. PASSWORD '..'` is a password as a whole.
fn write_query(out: &mut dyn Fields, name: &'static str, query: &[u8]) {
    let sets_password =
        contains(query, "password") && (contains(query, "alter ") || contains(query, "create "));
    out.bytes_or_password(name, query, sets_password);
}

flowmill_core::fields! {
    PgsqlExchange as exchange {
        tx_id: number.keywords(&[]) = u64::from(exchange.transaction) + 1,
        request: group(request in Some(&exchange.request).filter(|own| !matches!(own, super::PgsqlRequest::None))).to_server() {
            message: text = match request {
                Tls => Some("SSL Request"),
                Gss => Some("GSS Request"),
                Cancel(_) => Some("cancel_request"),
                Terminate => Some("termination_message"),
                _ => None,
            },
            process_id: number = variant!(request, Cancel(process) => process),
            startup: with((version, parameters) in variant!(request, Startup(version, all) => (version, all))) {
                protocol_version: text = format_args!("{}.{}", version >> 16, version & 0xFFFF),
                startup_parameters: group(() in [()]) {
                    user: text = exchange.user(),
                    optional_parameters: list(pair in pairs(parameters).filter(|pair| pair.0 != b"user")) {
                        database: text = value_if(pair, "database"),
                        application_name: text = value_if(pair, "application_name"),
                        client_encoding: text = value_if(pair, "client_encoding"),
                        datestyle: text = value_if(pair, "datestyle"),
                        extra_float_digits: text = value_if(pair, "extra_float_digits"),
                        options: text = value_if(pair, "options"),
                        replication: text = value_if(pair, "replication"),
                        timezone: text = value_if(pair, "timezone"),
                    },
                },
            },
            secret: with(secret in variant!(request, Password(secret) => secret)) {
                password: password = secret,
                password_redacted: flag.keywords(&[]) = true,
            },
            sasl: with((mechanism, data) in variant!(request, Sasl(mechanism, data) => (mechanism, data))) {
                sasl_authentication_mechanism: text = match &mechanism[..] {
                    b"SCRAM-SHA-256" => &b"scram_SHA256"[..],
                    b"SCRAM-SHA-256-PLUS" => b"scram_SHA256_plus",
                    other => other,
                },
                // Only SCRAM starts without a secret.
                sasl_param: written = |out| out.bytes_or_password("sasl_param", data, !mechanism.starts_with(b"SCRAM")),
            },
            simple: with(query in variant!(request, Query(query) => query)) {
                simple_query: written = |out| write_query(out, "simple_query", query),
            },
            extended: with(query in variant!(request, Statement(query) => query)) {
                statement: written = |out| write_query(out, "statement", query),
            },
            query: text.for_rules().keywords(&[Name("pgsql.query")]) = exchange.query(),
        },
        response: group(() in exchange.is_answered.then_some(())).to_client() {
            ssl_accepted: flag = exchange.is_encryption_accepted,
            message: text = exchange.error(b'M').or_else(|| Some(name_of(AUTHENTICATIONS, exchange.authentication?)?.as_bytes())),
            authentication_md5_password: text = exchange.salt,
            authentication_sasl_final: password = exchange.sasl_final,
            parameter_status: list(pair in pairs(&exchange.settings)) {
                application_name: text = value_if(pair, "application_name"),
                client_encoding: text = value_if(pair, "client_encoding"),
                date_style: text = value_if(pair, "DateStyle"),
                default_transaction_read_only: text = value_if(pair, "default_transaction_read_only"),
                in_hot_standby: text = value_if(pair, "in_hot_standby"),
                integer_datetimes: text = value_if(pair, "integer_datetimes"),
                interval_style: text = value_if(pair, "IntervalStyle"),
                is_superuser: text = value_if(pair, "is_superuser"),
                scram_iterations: text = value_if(pair, "scram_iterations"),
                server_encoding: text = value_if(pair, "server_encoding"),
                server_version: text = value_if(pair, "server_version"),
                session_authorization: text = value_if(pair, "session_authorization"),
                standard_conforming_strings: text = value_if(pair, "standard_conforming_strings"),
                time_zone: text = value_if(pair, "TimeZone"),
            },
            process_id: number = exchange.process.map(|process| process.0),
            secret_key: number = exchange.process.map(|process| process.1),
            field_count: number = exchange.columns,
            data_rows: number = (exchange.rows() > 0).then_some(exchange.rows()),
            data_size: number = (exchange.rows() > 0).then_some(exchange.rows.1),
            copy_out_response: group(columns in exchange.copied_columns) { columns: number = columns },
            copy_data_out: group((rows, bytes) in Some(exchange.copied).filter(|copied| copied.0 > 0)) {
                row_count: number = rows,
                data_size: number = bytes,
            },
            command_completed: text = exchange.completion(),
            severity_localizable: text = exchange.error(b'S'),
            severity_non_localizable: text = exchange.error(b'V'),
            code: text = exchange.error(b'C'),
            file: text = exchange.error(b'F'),
            line: text = exchange.error(b'L'),
            routine: text = exchange.error(b'R'),
        },
    }

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }
}
