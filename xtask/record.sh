#!/usr/bin/env bash
# Records tests/captures/*.pcap: Debian's own clients and servers, talking on the loopback of a new network
# namespace. Run it as root through `cargo xtask record [NAME...]`, with these packages installed:
#
#   tcpdump iproute2 netcat-openbsd openssl git curl bind9-dnsutils dnsmasq-base freeradius freeradius-utils
#   ldap-utils slapd libmemcached-tools memcached llmnrd mbpoll python3-pymodbus python3-serial-asyncio
#   nats-server nghttp2-client nghttp2-server ngtcp2-client ngtcp2-server openssh-server pptp-linux pptpd
#   python3-aiosmtpd swaks libnet-ssleay-perl python3-pyftpdlib python3-pymongo python3-websockets samba
#   smbclient snmp snmpd tftp-hpa tftpd-hpa tigervnc-standalone-server vncsnapshot
#
# Servers listen on unusual ports where they can, so that only the content can tell what they are.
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
mkdir files && echo 'Water turns the wheel.' >files/note.txt
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 3650 \
    -subj '/O=Mill/CN=mill.example' -addext subjectAltName=DNS:mill.example,DNS:www.mill.example 2>/dev/null

serve() {
    timeout 20 "$@" </dev/null &
    sleep 2
}

ask() { timeout 8 "$@"; }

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

# Debian has only the server.
nats() {
    serve nats-server -a $here -p $port
    printf 'CONNECT {"verbose":false}\r\nPING\r\n' | ask nc -q 1 $here $port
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

rfb() {
    serve Xtigervnc :71 -geometry 64x64 -SecurityTypes None -rfbport 5971 -desktop mill
    ask vncsnapshot -quiet $here:71 screen.jpg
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

all='dns ftp git http2 ldap llmnr memcached modbus mongodb nats pptp quic radius rfb smb smtp snmp ssh tftp tls websocket'
for name in ${*:-$all}; do
    tcpdump -Z root --immediate-mode -i lo -c 400 -w "$out/$name.pcap" 2>/dev/null &
    sleep 0.5
    $name >"$name.log" 2>&1
    sleep 0.5
    kill $(jobs -p) 2>/dev/null
    wait
    echo "== $name: $(tcpdump -r "$out/$name.pcap" 2>/dev/null | wc -l) packets"
    tail -n 2 "$name.log"
done
