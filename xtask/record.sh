#!/usr/bin/env bash
# Records tests/captures/*.pcap: Debian's own clients and servers, talking on the loopback of a new network
# namespace. Run it as root through `cargo xtask record [NAME...]`, with these packages installed:
#
#   tcpdump iproute2 netcat-openbsd openssl git curl bind9-dnsutils dnsmasq-base freeradius freeradius-utils
#   ldap-utils slapd libmemcached-tools memcached llmnrd mbpoll python3-pymodbus python3-serial-asyncio
#   nats-server nghttp2-client nghttp2-server ngtcp2-client ngtcp2-server openssh-server pptp-linux pptpd
#   python3-aiosmtpd swaks libnet-ssleay-perl python3-pyftpdlib python3-pymongo python3-websockets samba
#   smbclient snmp snmpd tftp-hpa tftpd-hpa tigervnc-standalone-server vncsnapshot
#   dovecot-pop3d freerdp2-x11 gnutls-bin ike-scan krb5-admin-server krb5-user libnfs-utils mosquitto mosquitto-clients
#   nfs-ganesha nfs-ganesha-vfs nginx-light postgresql rpcbind sip-tester strongswan-charon udhcpc vsftpd xrdp xvfb
#
# Servers listen on unusual ports where they can, so that only the content can tell what they are. The secrets of
# TLS sessions go to NAME.keys.
set -u
if [ "${1:-}" != --inside ]; then
    exec unshare --net --uts --pid --fork --mount-proc bash "$0" --inside "$@"
fi
shift
out=$(realpath -m tests/captures)
mkdir -p "$out"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" && chmod 755 .
hostname mill.example
ip link set lo up mtu 1500
# Some programs take no address at all unless the host has one besides 127.0.0.1.
ip address add 192.0.2.1/32 dev lo
export HOME=$work USER=miller
here=127.0.0.1 port=7001 python=/usr/bin/python3
mount -t tmpfs tmpfs /run
mkdir -m 777 files && echo 'Water turns the wheel.' >files/note.txt
# This is the file that is sent both ways.
seq 3000 | tee ledger.txt >files/ledger.txt
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 3650 \
    -subj '/O=Mill/CN=mill.example' -addext subjectAltName=DNS:mill.example,DNS:www.mill.example 2>/dev/null

serve() {
    timeout 20 "$@" </dev/null &
    sleep 2
}

ask() { timeout 8 "$@"; }

dhcp() {
    ip link add near type veth peer name far address 02:00:00:00:00:02
    ip address add 198.51.100.1/24 dev near && ip link set near up && ip link set far up
    serve dnsmasq -d -p 0 --interface=near --dhcp-range=198.51.100.9,198.51.100.9,1h --no-ping --dhcp-leasefile=leases
    ask tcpdump -Z root -i far -c 4 -w "$out/dhcp.part" udp &
    sleep 1
    ask udhcpc -q -f -i far -s /bin/true -x hostname:wheel
    wait $!
    ip link delete near
}

dns() {
    serve dnsmasq -d -p $port --no-resolv --no-hosts --host-record=mill.example,192.0.2.1,2001:db8::1 \
        --cname=www.mill.example,mill.example --mx-host=mill.example,post.mill.example,10 \
        --txt-record=mill.example,water,wheel --srv-host=_sip._udp.mill.example,mill.example,5060
    ask dig @$here -p $port www.mill.example A mill.example MX mill.example TXT _sip._udp.mill.example SRV
    ask dig @$here -p $port +tcp mill.example AAAA
}

ftp() {
    serve $python -m pyftpdlib -i $here -p $port -d files
    ask curl -s ftp://$here:$port/note.txt
}

git() {
    command git init -q --bare files/mill.git
    serve git daemon --listen=$here --port=$port --export-all --base-path=files
    ask git ls-remote git://$here:$port/mill.git
}

http2() {
    serve nghttpd --no-tls -d files -p/note.txt=/pushed.txt $port
    echo 'Flour' >files/pushed.txt
    ask nghttp --continuation -H 'user-agent: miller' http://$here:$port/note.txt http://$here:$port/missing
}

serve_nginx() {
    cat >nginx.conf <<END
daemon off; user root; pid nginx.pid; error_log stderr; events {}
http {
    access_log off; client_body_temp_path bodies; root files; dav_methods PUT;
    ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3; ssl_early_data on;
    server { listen $here:$port ssl http2; }
    server { listen $here:$((port + 1)) ssl; ssl_ecdh_curve X25519; }
}
END
    serve nginx -p "$work" -c nginx.conf
}

https() {
    serve_nginx
    for way in '--http1.1 --tls-max 1.2' '--http2 --tls-max 1.2' --http1.1 --http2; do
        ask curl -sk $way --resolve mill.example:$port:$here -o /dev/null https://mill.example:$port/ledger.txt
    done
    ask curl -sk --resolve mill.example:$port:$here -T ledger.txt https://mill.example:$port/upload.txt
}

ike() {
    mkdir -p /run/strongswan
    serve /usr/lib/ipsec/charon
    ask ike-scan --sport=0 $here
    ask ike-scan --sport=0 --ikev2 $here
}

krb5() {
    export KRB5_CONFIG=$work/krb5.conf KRB5_KDC_PROFILE=$work/krb5.conf KRB5CCNAME=$work/tickets
    printf '%s\n' '[libdefaults]' 'default_realm = MILL.EXAMPLE' '[kdcdefaults]' "kdc_ports = $port" \
        "kdc_tcp_ports = $port" '[realms]' 'MILL.EXAMPLE = {' "kdc = $here:$port" "database_name = $work/principals" \
        "key_stash_file = $work/stash" '}' >krb5.conf
    kdb5_util create -s -P flour
    kadmin.local addprinc +requires_preauth -pw flour miller
    kadmin.local addprinc -randkey host/mill.example
    serve krb5kdc -n
    echo flour | ask kinit miller
    sed -i 's/^default_realm/udp_preference_limit = 1\n&/' krb5.conf
    ask kvno host/mill.example
    ask kinit stranger
}

ldap() {
    printf '%s\n' 'include /etc/ldap/schema/core.schema' 'TLSCertificateFile cert.pem' 'TLSCertificateKeyFile key.pem' >slapd.conf
    serve slapd -d 0 -f slapd.conf -h ldap://$here:$port
    ask ldapsearch -x -H ldap://$here:$port -b '' -s base
    LDAPTLS_REQCERT=never ask ldapsearch -ZZ -x -H ldap://$here:$port -b '' -s base
}

llmnr() {
    ip link set lo multicast on && ip route add 224.0.0.0/4 dev lo
    serve llmnrd -H mill
    ask llmnr-query -I lo mill
}

memcached() {
    serve memcached -u nobody -l $here -p $port
    for form in '' --binary; do
        ask memccp $form --servers=$here:$port files/note.txt
        ask memccat $form --servers=$here:$port note.txt
    done
}

modbus() {
    serve $python -c "
from pymodbus.server import StartTcpServer
from pymodbus.datastore import ModbusServerContext, ModbusSlaveContext
StartTcpServer(context=ModbusServerContext(ModbusSlaveContext()), address=('$here', $port))"
    ask mbpoll -1 -p $port -c 4 $here
}

# Debian has only the client.
mongodb() {
    serve nc -dl $here $port
    ask $python -c "import pymongo; pymongo.MongoClient('$here', $port, serverSelectionTimeoutMS=500).admin.command('ping')"
}

mqtt() {
    printf '%s\n' "listener $port $here" 'allow_anonymous true' >mosquitto.conf
    serve mosquitto -c mosquitto.conf
    ask mosquitto_sub -h $here -p $port -V 5 -i listener -t 'mill/#' -q 1 -C 2 &
    sleep 1
    for version in 311 5; do
        ask mosquitto_pub -h $here -p $port -V $version -i wheel -u miller -P flour -t mill/speed -q 2 -m 12
    done
}

# Debian has only the server.
nats() {
    serve nats-server -a $here -p $port
    printf 'CONNECT {"verbose":false}\r\nPING\r\n' | ask nc -q 1 $here $port
}

nfs() {
    mkdir exported && mount -t tmpfs tmpfs exported && cp ledger.txt exported
    printf '%s\n' 'NFS_CORE_PARAM { Enable_NLM = false; Enable_RQUOTA = false; }' 'NFSv4 { Graceless = true; }' \
        "EXPORT { Export_Id = 1; Path = $work/exported; Pseudo = /files; Access_Type = RW; Squash = none;" \
        'SecType = sys; FSAL { Name = VFS; } }' >ganesha.conf
    serve rpcbind -f
    serve ganesha.nfsd -F -L STDERR -f ganesha.conf -p ganesha.pid
    for share in "$work/exported/NAME?version=3" '/files/NAME?version=4'; do
        ask nfs-cat "nfs://$here${share/NAME/ledger.txt}" >/dev/null
    done
    ask nfs-cp ledger.txt "nfs://$here$work/exported/upload.txt"
    umount -l exported
}

pgsql() {
    local programs=$(echo /usr/lib/postgresql/*/bin) owner='setpriv --reuid postgres --regid postgres --clear-groups'
    install -d -o postgres cluster
    echo flour >password
    $owner $programs/initdb -D cluster -U miller -A scram-sha-256 --pwfile password
    serve $owner $programs/postgres -D cluster -h $here -p $port -k "$work/cluster"
    PGPASSWORD=flour ask psql -h $here -p $port -U miller postgres -c 'create table sacks (weight int)' \
        -c 'insert into sacks values (25), (50)' -c 'select * from sacks' -c 'select * from barrels'
}

pop3() {
    mkdir -p mail/{new,cur,tmp}
    { printf '%s\n' 'From: miller@mill.example' 'Subject: Ledger' 'Content-Type: multipart/mixed; boundary=sack' '' \
        '--sack' 'Content-Disposition: attachment; filename=ledger.txt' 'Content-Transfer-Encoding: base64' ''
        base64 ledger.txt && echo '--sack--'; } >mail/new/1
    chown -R nobody mail
    printf '%s\n' 'protocols = pop3' "listen = $here" 'log_path = /dev/stderr' "state_dir = $work/state" 'ssl = no' \
        "mail_location = maildir:$work/mail" 'passdb {' 'driver = static' 'args = password=flour' '}' 'userdb {' \
        'driver = static' 'args = uid=nobody gid=nogroup' '}' 'service pop3-login {' 'inet_listener pop3 {' \
        "port = $port" '}' '}' >dovecot.conf
    serve dovecot -F -c dovecot.conf
    ask curl -s -u miller:flour -o /dev/null pop3://$here:$port/1
}

pptp() {
    serve pptpd --fg --listen $here --pidfile pptpd.pid
    sleep 3 | ask pptp $here --nolaunchpppd
}

quic() {
    serve gtlsserver -q -V -d files $here $port key.pem cert.pem
    ask gtlsclient -q --exit-on-all-streams-close $here $port https://mill.example/note.txt
    ask gtlsclient -q --exit-on-all-streams-close -v v2draft $here $port https://mill.example/note.txt
}

radius() {
    serve freeradius -f
    echo 'User-Name = miller, User-Password = flour' | ask radclient -r 1 $here auth testing123
}

rdp() {
    sed 's/^security_layer=.*/security_layer=rdp/' /etc/xrdp/xrdp.ini >xrdp.ini
    mkdir -p /run/xrdp
    serve xrdp -n -p tcp://$here:$port -c xrdp.ini
    serve Xvfb :72 -nolisten tcp
    DISPLAY=:72 timeout 2 xfreerdp /v:$here:$port /u:miller /p:flour /sec:rdp /size:200x200 /bpp:8 /client-hostname:wheel /cert:ignore
}

rfb() {
    serve Xtigervnc :71 -geometry 64x64 -SecurityTypes None -rfbport 5971 -desktop mill
    ask vncsnapshot -quiet $here:71 screen.jpg
}

samba() {
    printf '%s\n' '[global]' "smb ports = $port" 'server min protocol = NT1' "private dir = $work" \
        '[files]' "path = $work/files" 'writable = yes' >samba.conf
    printf 'flour\nflour\n' | smbpasswd -c samba.conf -s -a root
    mkdir -p /run/samba
    serve smbd -F --no-process-group -s "$work/samba.conf"
    for dialect in NT1 SMB2_10 SMB3_11; do
        ask smbclient -s samba.conf --option='client min protocol=NT1' -m $dialect -U root%flour -p $port //$here/files \
            -c 'get ledger.txt /dev/null; put ledger.txt upload.txt'
    done
    ask rpcclient -s samba.conf -U root%flour -p $port $here -c srvinfo
}

sip() {
    serve sipp -sn uas -nostdin -i $here -p $port -m 1
    ask sipp -sn uac -nostdin -i $here -p $((port + 1)) -s miller -m 1 $here:$port
}

smb() {
    printf '%s\n' '[global]' "smb ports = $port" 'map to guest = bad user' '[files]' "path = $work/files" 'guest ok = yes' >smb.conf
    serve smbd -F --no-process-group -s smb.conf
    ask smbclient -N -U miller% -p $port //$here/files -c ls
}

smtp() {
    serve $python -m aiosmtpd -n -l $here:$port --tlscert cert.pem --tlskey key.pem --no-requiretls
    for way in --pipeline --tls; do
        ask swaks $way -s $here:$port --helo wheel.example -f miller@mill.example -t a@mill.example,b@mill.example
    done
}

snmp() {
    printf '%s\n' 'rocommunity public' 'createUser miller SHA flourflour' 'rouser miller' >snmpd.conf
    SNMP_PERSISTENT_DIR=$work/snmp serve snmpd -f -C -c snmpd.conf udp:$here:$port
    for version in '1 -c public' '2c -c public' '3 -u miller -l authNoPriv -a SHA -A flourflour'; do
        ask snmpget -v $version $here:$port 1.3.6.1.2.1.1.5.0
    done
}

ssh() {
    mkdir -p /run/sshd && ssh-keygen -q -t ed25519 -N '' -f host.key
    serve /usr/sbin/sshd -D -f /dev/null -h "$work/host.key" -p $port
    ask ssh -p $port -o BatchMode=yes -o KexAlgorithms=curve25519-sha256 $here
}

# Each kind of AEAD suite, and then each way in which a session changes its keys.
suites() {
    local get=$'GET /note.txt HTTP/1.0\r\n\r\n' tls13=TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384
    tls13+=:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_CCM_SHA256:TLS_AES_128_CCM_8_SHA256
    client() { ask openssl s_client -keylogfile "$SSLKEYLOGFILE" -servername mill.example "$@" >/dev/null; }
    fetch() { client -quiet -connect $here:$((port + 2)) "$@" <<<"$get"; }
    (cd files && serve openssl s_server -WWW -accept $here:$((port + 2)) -key ../key.pem -cert ../cert.pem -verify 1 \
        -cipher ALL:@SECLEVEL=0 -ciphersuites $tls13)
    for suite in ${tls13//:/ }; do fetch -ciphersuites $suite -cipher ALL:@SECLEVEL=0; done
    for suite in AES{128-GCM-SHA256,256-GCM-SHA384} ARIA{128-GCM-SHA256,256-GCM-SHA384} AES{128,256}-CCM{,8} CHACHA20-POLY1305; do
        fetch -tls1_2 -cipher ECDHE-ECDSA-$suite:@SECLEVEL=0
    done
    fetch -cert cert.pem -key key.pem -record_padding 256
    fetch -tls1_2 -cipher ECDHE-ECDSA-AES128-SHA

    serve gnutls-serv -q --echo -p $((port + 3)) --x509certfile cert.pem --x509keyfile key.pem -a \
        --priority NORMAL:+CAMELLIA-128-GCM:+CAMELLIA-256-GCM
    echo_with() { ask gnutls-cli --insecure -p $((port + 3)) $here "$@" >/dev/null; }
    for bits in 128 256; do
        echo "Camellia $bits" | echo_with --priority NORMAL:-VERS-TLS1.3:-CIPHER-ALL:+CAMELLIA-$bits-GCM
    done
    for way in '^rekey^ NORMAL' '^renegotiate^ NORMAL:-VERS-TLS1.3'; do
        { echo Before; sleep 0.3; echo "${way% *}"; sleep 0.3; echo "After ${way% *}"; sleep 0.3; } |
            echo_with --inline-commands --priority "${way#* }"
    done

    # The second server asks for another key share, and so turns early data down.
    serve_nginx
    for early in "taken $port" "refused $((port + 1))"; do
        client -quiet -connect $here:${early#* } -sess_out session <<<"$get"
        printf 'GET /note.txt?%s HTTP/1.0\r\n\r\n' "${early% *}" >early
        client -quiet -connect $here:${early#* } -sess_in session -early_data early -groups X448:X25519 <early
    done
}

tftp() {
    seq 400 >files/numbers.txt
    serve in.tftpd -L -a $here:$port -s "$work/files"
    ask tftp $here $port -c get numbers.txt
}

tls() {
    serve openssl s_server -www -accept $here:$port -key key.pem -cert cert.pem -alpn h2
    for way in '-tls1_2 -sess_out session' '-tls1_2 -sess_in session' -tls1_3; do
        ask openssl s_client $way -connect $here:$port -servername mill.example -alpn h2,http/1.1 </dev/null
    done
}

vsftpd() {
    mkdir -p /run/vsftpd/empty ftp-root && cp -a files ftp-root
    printf '%s\n' listen=YES listen_address=$here listen_port=$port "anon_root=$work/ftp-root" \
        anonymous_enable=YES write_enable=YES anon_upload_enable=YES seccomp_sandbox=NO isolate_network=NO >vsftpd.conf
    serve /usr/sbin/vsftpd vsftpd.conf
    ask curl -s -o /dev/null ftp://$here:$port/files/ledger.txt
    ask curl -s -P $here -T ledger.txt ftp://$here:$port/files/upload.txt
}

websocket() {
    ask $python -c "
import asyncio, websockets
async def echo(socket): await socket.send(await socket.recv())
async def main():
    async with websockets.serve(echo, '$here', $port), websockets.connect('ws://$here:$port/wheel') as socket:
        await socket.send('Water turns the wheel.')
        await socket.recv()
asyncio.run(main())"
}

all='dhcp dns ftp git http2 https ike krb5 ldap llmnr memcached modbus mongodb mqtt nats nfs pgsql pop3 pptp quic radius rdp
    rfb samba sip smb smtp snmp ssh suites tftp tls vsftpd websocket'
for name in ${*:-$all}; do
    tcpdump -Z root --immediate-mode -B 65536 -i lo -c 1000 -w "$out/$name.pcap" 2>/dev/null &
    sleep 0.5
    rm -f files/upload.txt
    SSLKEYLOGFILE=$work/$name.keys $name >"$name.log" 2>&1
    sleep 0.5
    kill $(jobs -p) 2>/dev/null
    wait
    case $name in
    dhcp) mv "$out/dhcp.part" "$out/dhcp.pcap" ;;
    https | suites) sort -u "$name.keys" >"$out/$name.keys" ;;
    esac
    echo "== $name: $(tcpdump -r "$out/$name.pcap" 2>/dev/null | wc -l) packets"
    tail -n 2 "$name.log"
done
