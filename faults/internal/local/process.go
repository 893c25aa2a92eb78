package local

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Program returns the path of a server that scripts/install-server knows. That
// is looked up from the module's root, where its tests run.
func Program(t testing.TB, name string) string {
	t.Helper()
	install := exec.Command("../scripts/install-server", name)
	install.Stderr = os.Stderr
	path, err := install.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(path))
}

// Daemon is a server's process, which does not outlive the test.
type Daemon struct {
	// Command starts it.
	Command []string
	// Crash is a shell script that ends it. There $$ is its process id.
	Crash string
	// Log is the file for its output, which has Ready once it listens.
	Log, Ready string

	kill func()
}

// Start starts the process, or one that was killed, and returns when ping succeeds.
func (d *Daemon) Start(t testing.TB, ping func() error) {
	t.Helper()
	log, err := os.Create(d.Log)
	require.NoError(t, err)
	defer log.Close()
	// The watcher is not the server's child. It stays in the server's process
	// group, which keeps the id from being reused.
	script := `exec 3<&0; ( (read -r _ <&3; ` + d.Crash + `) & ); exec "$@"`
	var exited <-chan struct{}
	d.kill, exited = tethered(t, log, script, append([]string{"sh"}, d.Command...)...)
	Await(t, "the server", func() error {
		select {
		case <-exited:
			require.FailNow(t, "the server exited", d.Output())
		default:
		}
		// The log first: if another program has the port, it must not be spoken to.
		if !strings.Contains(d.Output(), d.Ready) {
			return fmt.Errorf("its log has:\n%s", d.Output())
		}
		return ping()
	})
}

// Kill runs Crash, and returns when the process has gone.
func (d *Daemon) Kill() {
	if d.kill != nil {
		d.kill()
	}
}

// Output returns what the process has printed.
func (d *Daemon) Output() string {
	text, _ := os.ReadFile(d.Log) // only for messages
	return string(text)
}

// tethered runs a script that acts when its standard input closes, which it does
// however the test ends, even by a timeout or kill -9. release closes it, and
// waits for the script to exit.
func tethered(t testing.TB, output *os.File, script string, args ...string) (release func(), exited <-chan struct{}) {
	t.Helper()
	input, tether, err := os.Pipe()
	require.NoError(t, err)
	defer input.Close()
	cmd := exec.Command("sh", append([]string{"-c", script}, args...)...)
	cmd.Stdin, cmd.SysProcAttr = input, &syscall.SysProcAttr{Setpgid: true}
	if output != nil {
		cmd.Stdout, cmd.Stderr = output, output
	}
	require.NoError(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = cmd.Wait() // a server only ever ends badly
	}()
	return sync.OnceFunc(func() {
		_ = tether.Close() // nothing was written
		<-done
	}), done
}

// TempDir is t.TempDir with a name short enough for a socket, and that leaves
// no data behind when the test dies.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "inkanstore.")
	require.NoError(t, err)
	// Again, if a dying server was still writing there.
	remove, _ := tethered(t, nil, `read -r _; rm -rf "$0" || { sleep 1; rm -rf "$0"; }`, dir)
	t.Cleanup(remove)
	return dir
}
