# shellcheck shell=bash
# A day's honest work. $1 is how many requests, and $2 what they ask for.
mkdir -p /tmp/site
cd /tmp/site || exit
cat >nginx.conf <<'END'
daemon off;
master_process off;
pid /tmp/site/nginx.pid;
events {}
http {
	access_log /var/log/access.log;
	server { listen 127.0.0.1:8080; root /tmp/site; }
}
END
# shellcheck disable=SC2216 # This cp does read its input.
seq "$1" | sort -r | cp /dev/stdin "$2"
nginx -e stderr -c /tmp/site/nginx.conf &
until [ -s nginx.pid ]; do :; done
for _ in $(seq "$1"); do
	exec 3<>/dev/tcp/127.0.0.1/8080
	printf 'GET /%s HTTP/1.0\r\n\r\n' "$2" >&3
	cat <&3 >reply
	grep -q '200 OK' reply
done
# nginx misses a signal that comes just before it waits.
while kill -QUIT $! 2>/dev/null; do sleep 0.1; done
wait $!
mkfifo pipe
for _ in $(seq "$1"); do echo hello; done | /opt/in/greeter >reply
rm reply pipe
