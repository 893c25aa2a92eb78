# What with-mysql and with-postgres share: a folder, a password, and servers that
# end with the script. $stop has the signals for that; the data is thrown away, so
# there is nothing to shut down gently.

work=$(mktemp -d "${TMPDIR:-/tmp}/inkanstore.XXXXXX")
password=$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')
servers=() command=''

cleanup() {
	trap '' INT TERM HUP
	if [[ -n $command ]]; then kill -TERM "$command" 2>/dev/null || true; fi
	for signal in $stop; do
		if ((${#servers[@]})); then kill "-$signal" "${servers[@]}" 2>/dev/null || true; fi
	done
	wait 2>/dev/null || true
	rm -rf "$work"
}
trap cleanup EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

fail() { echo "${0##*/}: $1" >&2; cat "$2" >&2; exit 1; }

# step COMMAND... shows a command's output only if it fails.
step() { "$@" >"$work/step.log" 2>&1 || fail "a step of the set-up failed" "$work/step.log"; }

# listen READY COMMAND... sets $port, starts a server that execs on it, and waits
# until that prints READY. A port can only be known to be free by binding it, so it tries a few.
listen() {
	local log=$work/server-${#servers[@]}.log
	for _ in 1 2 3 4 5; do
		port=$((10000 + RANDOM % 20000))
		: >"$log"
		"${@:2}" >"$log" 2>&1 &
		servers+=($!)
		while kill -0 $! 2>/dev/null; do
			if grep -q "$1" "$log"; then return; fi
			sleep 0.1
		done
		unset "servers[${#servers[@]}-1]"
		grep -q 'Address already in use' "$log" || break
	done
	fail "a server did not start" "$log"
}

# run COMMAND... exits as the command does. It is in the background, because bash
# runs no trap while a foreground command runs.
run() {
	local status=0
	"$@" <&0 &
	command=$!
	wait "$command" || status=$?
	command=''
	exit "$status"
}
