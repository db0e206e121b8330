package outrigger

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const miner = 1000

var (
	target    = cmp.Or(os.Getenv("CARGO_TARGET_DIR"), "../target")
	daemonExe = filepath.Join(target, "release/outrigger")
	// The Rust tests keep theirs here too.
	params = filepath.Join(target, "tmp/params")
)

// TestMain gives the examples a daemon and a request.
func TestMain(m *testing.M) {
	if _, err := os.Stat(daemonExe); err != nil {
		log.Fatalf("these tests need the daemon, which `make build` makes: %v", err)
	}
	folder, err := os.MkdirTemp("", "outrigger")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(folder)
	shared, request := &daemon{folder: folder, params: params}, filepath.Join(folder, "request.json")
	_, requestErr := command("dev", "request", "--circuit", "wpost-2k", "--seed", "1", "--out", request)
	if err := errors.Join(requestErr, makeParams("wpost-2k"), shared.start()); err != nil {
		log.Fatal(err)
	}
	defer shared.kill()
	os.Setenv("OUTRIGGER_ADDRESS", shared.address())
	os.Setenv("REQUEST", request)
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

func command(args ...string) (string, error) {
	output, err := exec.Command(daemonExe, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%v: %w: %s", args, err, output)
	}
	return string(output), err
}

func makeParams(circuit string) error {
	if output, err := command("dev", "params", "--circuit", circuit, "--out", params); !strings.Contains(output, "never overwritten") {
		return err
	}
	return nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// daemon is the real one, on the CPU and on a socket of its own.
type daemon struct {
	folder, params, config string
	// By default a socket in the folder. Once started, what the daemon reports.
	listen  string
	process *exec.Cmd
}

// absentDaemon is ready to be started.
func absentDaemon(t *testing.T, circuits ...string) *daemon {
	// The name of a test's own folder can be too long for a socket.
	folder, err := os.MkdirTemp("", "outrigger")
	check(t, err)
	for _, circuit := range circuits {
		check(t, makeParams(circuit))
	}
	d := &daemon{folder: folder, params: params}
	t.Cleanup(func() { d.kill(); os.RemoveAll(folder) })
	return d
}

func runningDaemon(t *testing.T, config string, circuits ...string) *daemon {
	d := absentDaemon(t, circuits...)
	d.config = config
	check(t, d.start())
	return d
}

func (d *daemon) address() string {
	return cmp.Or(d.listen, "unix://"+filepath.Join(d.folder, "socket"))
}

func (d *daemon) start() error {
	config := filepath.Join(d.folder, "config.toml")
	if err := os.WriteFile(config, []byte(d.config), 0o600); err != nil {
		return err
	}
	d.process = exec.Command(daemonExe, "serve", "--config", config, "--listen", d.address(), "--param-cache", d.params,
		"--backend", "cpu", "--allow-test-params")
	d.process.Env = append(os.Environ(), "RUST_LOG=info")
	d.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stderr, err := d.process.StderrPipe()
	if err = cmp.Or(err, d.process.Start()); err != nil {
		return err
	}
	var said []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); said = append(said, lines.Text()) {
		if _, address, found := strings.Cut(lines.Text(), "listening on "); found {
			if d.listen != "" {
				d.listen = address
			}
			go io.Copy(io.Discard, stderr)
			return nil
		}
	}
	return fmt.Errorf("the daemon did not start: %q", said)
}

func (d *daemon) kill() {
	if d.process != nil {
		d.process.Process.Kill()
		d.process.Wait()
		d.process = nil
	}
}

func newClient(t *testing.T, config Config) *Client {
	client, err := New(config)
	check(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func status(t *testing.T, client *Client) Status {
	t.Helper()
	status, err := client.Status(t.Context())
	check(t, err)
	return status
}

func awaitPhase(t *testing.T, client *Client, phase string) {
	t.Helper()
	eventually(t, "a job is "+phase, func() bool {
		jobs := status(t, client).Jobs
		return len(jobs) > 0 && jobs[0].Phase == phase
	})
}

// sample makes a valid request, and a function that has Filecoin's verifier check its proof.
func sample[Request any](t *testing.T, circuit string, seed int) (Request, func(Proof, error)) {
	path := filepath.Join(t.TempDir(), "request.json")
	_, err := command("dev", "request", "--circuit", circuit, "--seed", strconv.Itoa(seed), "--out", path)
	check(t, err)
	text, err := os.ReadFile(path)
	check(t, err)
	var request Request
	check(t, json.Unmarshal(text, &request))
	check(t, json.Unmarshal(fmt.Appendf(nil, `{"Miner": %d, "Label": %q}`, miner, circuit), &request))
	return request, func(proof Proof, err error) {
		t.Helper()
		check(t, err)
		check(t, os.WriteFile(path+".proof", proof.Bytes, 0o600))
		_, err = command("dev", "verify", path, "--miner", strconv.Itoa(miner), "--proof", path+".proof", "--param-cache", params)
		check(t, err)
	}
}

// startCall starts a call, and gives the function that waits for it.
func startCall[Request any](ctx context.Context, call func(context.Context, Request) (Proof, error), request Request) func() (Proof, error) {
	outcome := sync.OnceValues(func() (Proof, error) { return call(ctx, request) })
	go outcome()
	return outcome
}

func wantError(t *testing.T, want error, words string) func(Proof, error) {
	return func(_ Proof, err error) {
		t.Helper()
		if err == nil || want != nil && !errors.Is(err, want) || !strings.Contains(err.Error(), words) {
			t.Fatalf("got %v, not %v with %q", err, want, words)
		}
	}
}

func wantLocal(t *testing.T, label string) func(Proof, error) {
	return func(proof Proof, err error) {
		t.Helper()
		if err != nil || !proof.Local || string(proof.Bytes) != label {
			t.Fatalf("got %+v, %v, not the local proof of %s", proof, err, label)
		}
	}
}

// fakeLocal's proof is the request's label. Either function may be nil.
type fakeLocal struct {
	ready func() (bool, error)
	work  func(ctx context.Context, label string) error
}

func (f fakeLocal) Ready() (bool, error) {
	if f.ready == nil {
		return true, nil
	}
	return f.ready()
}

func (f fakeLocal) prove(ctx context.Context, label string) ([]byte, error) {
	if f.work == nil {
		return []byte(label), nil
	}
	return []byte(label), f.work(ctx, label)
}

func (f fakeLocal) PoRep(ctx context.Context, r PoRep) ([]byte, error) { return f.prove(ctx, r.Label) }
func (f fakeLocal) Snap(ctx context.Context, r Snap) ([]byte, error)   { return f.prove(ctx, r.Label) }

func (f fakeLocal) WindowPoSt(ctx context.Context, r WindowPoSt) ([]byte, error) {
	return f.prove(ctx, r.Label)
}

func (f fakeLocal) WinningPoSt(ctx context.Context, r WinningPoSt) ([]byte, error) {
	return f.prove(ctx, r.Label)
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func (b *logBuffer) count(words string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), words)
}
