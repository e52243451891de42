//! The buffers of messages.

use flowmill_traffic::Sender::Client;
use flowmill_traffic::{Tcp, datagram};

use super::{check, check_source};
use crate::support::{gzip, plain, recording};

#[test]
fn a_request_and_its_response() {
    let request = "POST /a/./b/../c%20d//e.php?q=%41+b&r=/../x HTTP/1.1\r\nHost: WWW.Mill.Example:8080\r\n\
                   User-Agent:   wheel/1.0\r\nCookie: id=1\r\nAccept: a\r\nReferer: http://r/\r\naccept: b\r\n\
                   Content-Length: 11\r\n\r\nname=x%41+y";
    let page = gzip(b"<title>Flour   and  water</title>");
    let head = format!(
        "HTTP/1.1 404 Not Found\r\nServer: mill\r\nSet-Cookie: id=2\r\nContent-Type: text/html; charset=x\r\n\
         Content-Encoding: gzip\r\nContent-Length: {}\r\n\r\n",
        page.len()
    );
    check(
        Tcp::open(80).client(request).server([head.as_bytes(), &page].concat()).close().take(),
        r#"
        + http: http.method; content:"POST"; bsize:4;
        + http: http.uri; content:"/a/c d/e.php?q=A+b&r=/../x"; bsize:26;
        + http: http.uri.raw; content:"/a/./b/../c%20d"; startswith;
        + http: http.uri.raw; content:"a/."; depth:10;
        + http: urilen:26; urilen:>30,raw;
        + http: http.host; content:"www.mill.example"; bsize:16;
        + http: http.host; content:"www"; startswith;
        - http: http.host; content:".www";
        + http: http.host; dotprefix; content:".www.mill."; startswith;
        + http: http.host.raw; content:"WWW.Mill.Example:8080";
        + http: http.user_agent; content:"wheel/1.0"; bsize:9;
        + http: http.accept; content:"a, b"; bsize:4;
        - http: http.accept; content:"wheel";
        - http: http.accept_lang; content:!"x";
        + http: http.referer; content:"http://r/"; endswith;
        + http: http.header; content:"User-Agent: wheel/1.0|0D 0A|Accept: a, b|0D 0A|Referer";
        - http: http.header; content:"id=";
        + http: http.header.raw; content:"User-Agent:   wheel/1.0|0D 0A|Cookie";
        + http: http.header_names; content:"|0D 0A|Host|0D 0A|"; startswith; content:"Length|0D 0A 0D 0A|"; endswith;
        + http: http.start; content:"1.1|0D 0A|Host"; content:"Cookie: id=1"; content:"11|0D 0A 0D 0A|"; endswith;
        + http: http.request_line; content:"POST /a/./"; startswith; content:" HTTP/1.1"; endswith;
        + http: http.protocol; content:"HTTP/1.1"; bsize:8; flow:to_server;
        + http: http.cookie; content:"id=1"; flow:to_server;
        + http: http.cookie; content:"id=2"; flow:to_client;
        + http: http.content_len; byte_test:0,=,11,0,string,dec;
        + http: http.request_body; content:"name=x%41+y"; bsize:11;
        + http: http.request_body; url_decode; content:"xA y";
        + http: http.method; content:"POST"; http.request_body; content:!"secret";
        + http: http.uri; content:".php"; fast_pattern; http.request_body; content:"n"; depth:1;
        - http: http.uri; content:".asp"; http.request_body; content:"name=x";
        + http: http.stat_code; content:"404"; http.stat_msg; content:"Not Found"; bsize:9;
        + http: http.response_line; content:"HTTP/1.1 404 Not Found"; bsize:22;
        + http: http.server; content:"mill"; http.content_type; content:"text/html|3B| charset";
        + http: http.server; to_uppercase; content:"MILL";
        + http: http.server; to_md5; content:"|a90794a1d591a78fb8905e7870116ea1|";
        + http: http.header; header_lowercase; content:"content-type: text";
        + http: http.stat_code; content:"404"; file.data; content:"<title>Flour"; startswith;
        + http: file.data; compress_whitespace; content:"Flour and water";
        + http: http.response_body; strip_whitespace; content:"Flourandwater";
        - http: content:"Flour";
        + tcp: content:"POST"; http_method; content:"/c d/"; http_uri; content:"e.php"; http_uri; within:5;
        + tcp: uricontent:"e.php?q"; isdataat:3,relative; content:"name=";
        + tcp: content:"Flour"; http_server_body; content:"404"; http_stat_code;
        + tcp: pcre:"/^wheel/V"; pcre:"/c d/U"; pcre:"/^name/P";
        - tcp: content:"wheel"; http_cookie;
        "#,
    );
}

#[test]
fn targets_are_normalised_as_servers_read_them() {
    for (target, normal) in [
        ("http://user@mill.example:80/a?b", "/a?b"),
        (r"/a\b/%2e%2E/c", "/a/c"),
        ("/../../etc%2fpasswd", "/etc/passwd"),
        ("/%u0041%uFF42/%2541/%zz%", "/Ab/%41/%zz%"),
        ("/a/b/../", "/a/"),
    ] {
        let request = format!("GET {target} HTTP/1.1\r\nHost: x\r\n\r\n");
        let case = format!(r#"+ http: http.uri; content:"{normal}"; bsize:{};"#, normal.len());
        check(Tcp::open(80).client(request).server("HTTP/1.1 204 No\r\n\r\n").close().take(), &case);
    }
}

#[test]
fn the_files_of_a_form() {
    let form = "--edge\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\nnot a file\r\n\
                --edge\r\nContent-Disposition: form-data; name=\"f\"; filename=\"a.exe\"\r\n\r\nMZ program\r\n--edge--\r\n";
    let head = "POST / HTTP/1.1\r\nHost: x\r\nContent-Type: multipart/form-data; boundary=edge\r\n";
    let request = format!("{head}Content-Length: {}\r\n\r\n{form}", form.len());
    check(
        Tcp::open(80).client(request).server("HTTP/1.1 204 No\r\n\r\n").close().take(),
        r#"
        + http: flow:to_server; file.data; content:"MZ"; startswith; content:"program"; endswith;
        - http: flow:to_server; file.data; content:"not a file";
        + http: http.request_body; content:"not a file";
        "#,
    );
}

#[test]
fn dns_tls_and_ssh() {
    let dns = r#"
        + dns: dns.query; content:"www.mill.example"; nocase; bsize:16;
        + dns: dns.query; dotprefix; content:".mill.example"; endswith;
        - dns: dns.query; content:"mill.example"; startswith;
        + dns: dns.opcode:0;
        + dns: content:"|04|mill|07|example";
    "#;
    check(vec![datagram(Client, 53, crate::dns::query("WWW.mill.example", 1))], dns);
    check(plain(53, &crate::dns::conversation()), dns);
    check(
        plain(443, &crate::tls::conversation()),
        r#"
        + tls: tls.sni; content:"mill.example"; bsize:12;
        + tls: ja3.hash; content:"e68c051162f9e1a80c3ff8961298b939";
        + tls: ja3.string; content:"771,49199-4865,"; startswith;
        + tls: ja3s.string; content:"771,49199,16";
        + tls: ja4.hash; content:"t13d0206h2_";
        + tls: tls.alpn; content:"http/1.1"; tls.alpn; content:"h2";
        + tls: tls.certs; content:"no real certificate"; bsize:19;
        + tls: tls.cert_fingerprint; content:"2a:3c:80:"; startswith;
        + tls: tls.fingerprint:"2a:3c:80:";
        + tls: tls.version:1.2; flow:to_client;
        - tls: tls.version:1.0;
        "#,
    );
    check(
        Tcp::open(22).server("SSH-2.0-Gate_1.2 note\r\n").client("SSH-1.99-Key\r\n").close().take(),
        r#"
        + ssh: ssh.software; content:"Gate_1.2"; flow:to_client;
        + ssh: ssh.proto; content:"1.99"; flow:to_server;
        - ssh: ssh.proto; content:"1.99"; flow:to_client;
        "#,
    );
}

#[test]
fn what_real_programs_sent() {
    check_source(
        recording("tls"),
        r#"+ tls: tls.cert_subject; content:"CN="; tls.cert_issuer; content:"CN="; tls.cert_serial; content:":";"#,
    );
    check_source(
        recording("quic"),
        r#"
        + quic: ja4.hash; content:"q13"; startswith;
        + quic: flow:to_client; ja3s.string; content:"771,4865,51-43"; bsize:14;
        + quic: ja3s.hash; content:"eb1d94daa7e0344597e756a1fb6e7054";
        - quic: ja3s.string; content:!"771,";
        "#,
    );
    check_source(
        recording("http2"),
        "+ http: http.method; content:\"GET\"; http.protocol; content:\"HTTP/2\";\n- http1: http.protocol; content:\"HTTP/2\";",
    );
}
