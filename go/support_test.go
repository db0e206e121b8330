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

const (
	miner = 1000
	// waitLimit bounds every wait. It is far above what a proof takes on a busy machine.
	waitLimit = 10 * time.Minute
)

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
	shared, request := &testDaemon{folder: folder, params: params}, filepath.Join(folder, "request.json")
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
	return run(daemonExe, args...)
}

func run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	process := exec.CommandContext(ctx, program, args...)
	process.WaitDelay = time.Second
	output, err := process.CombinedOutput()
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

// testContext ends with the test, or fails the test and ends after waitLimit. It has no deadline of its own,
// which the client would pass on to the daemon.
func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(waitLimit, func() {
		t.Errorf("the test has not ended after %v", waitLimit)
		cancel()
	})
	t.Cleanup(func() { timer.Stop() })
	return ctx
}

// withinLimit returns the error of work, or an error of its own if work takes longer than waitLimit.
func withinLimit(what string, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-time.After(waitLimit):
		return fmt.Errorf("timed out waiting until %s", what)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitLimit); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// testDaemon is the real one, on the CPU and on a socket of its own.
type testDaemon struct {
	folder, params, config string
	// By default a socket in the folder. Once started, what the daemon reports.
	listen  string
	process *exec.Cmd
}

// absentDaemon is ready to be started. It has the parameters of these circuits and no others.
func absentDaemon(t *testing.T, circuits ...string) *testDaemon {
	// The name of a test's own folder can be too long for a socket.
	folder, err := os.MkdirTemp("", "outrigger")
	check(t, err)
	d := &testDaemon{folder: folder, params: t.TempDir()}
	t.Cleanup(func() { d.kill(); os.RemoveAll(folder) })
	d.provide(t, circuits...)
	return d
}

func runningDaemon(t *testing.T, config string, circuits ...string) *testDaemon {
	d := absentDaemon(t, circuits...)
	d.config = config
	check(t, d.start())
	return d
}

// daemonThatHoldsSnaps is a [daemonThatHolds] Snaps. It has the files for a PoRep, so it counts as able to seal.
func daemonThatHoldsSnaps(t *testing.T, config string, circuits ...string) (d *testDaemon, release func()) {
	return daemonThatHolds(t, "snap-2k", config, append(circuits, "porep-2k")...)
}

// daemonThatHolds is a running daemon in which no job of the held circuit gets past the phase "loading", however
// fast the prover is. The verifying key is a named pipe that nobody writes to, so reading it blocks.
//
// The hold lasts across restarts. release puts the real files in place.
func daemonThatHolds(t *testing.T, held, config string, circuits ...string) (d *testDaemon, release func()) {
	d = absentDaemon(t, append(circuits, held)...)
	d.config = config
	keys, _ := filepath.Glob(filepath.Join(d.params, circuitFiles[held]+".vk"))
	if len(keys) != 1 {
		t.Fatalf("the keys of %s are %q", held, keys)
	}
	key := keys[0]
	check(t, os.Rename(key, key+".hidden"))
	check(t, syscall.Mkfifo(key, 0o600))
	check(t, d.start())
	return d, func() {
		// Opening a pipe for both reading and writing never blocks, and closing it ends the daemon's read.
		pipe, err := os.OpenFile(key, os.O_RDWR, 0)
		check(t, err)
		check(t, errors.Join(os.Rename(key+".hidden", key), pipe.Close()))
	}
}

// circuitFiles has a pattern for the names of each circuit's files, without their extensions.
var circuitFiles = map[string]string{
	"porep-2k":   "*stacked-proof-of-replication*032d3138*",
	"snap-2k":    "*empty-sector-update*fb9e095b*",
	"wpost-2k":   "*fallback*0170db1f*",
	"wpost-8m":   "*fallback*5294475d*",
	"winning-2k": "*fallback*3ea05428*",
}

// provide gives the daemon a symbolic link to each test parameter file of the circuits.
func (d *testDaemon) provide(t *testing.T, circuits ...string) {
	for _, circuit := range circuits {
		check(t, makeParams(circuit))
		files, _ := filepath.Glob(filepath.Join(params, circuitFiles[circuit]))
		for _, file := range files {
			absolute, err := filepath.Abs(file)
			check(t, err)
			check(t, os.Symlink(absolute, filepath.Join(d.params, filepath.Base(file))))
		}
	}
}

func (d *testDaemon) address() string {
	return cmp.Or(d.listen, "unix://"+filepath.Join(d.folder, "socket"))
}

func (d *testDaemon) start() error {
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
	// Killing a daemon that stays silent ends the loop below.
	process := d.process.Process
	defer time.AfterFunc(waitLimit, func() { process.Kill() }).Stop()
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

func (d *testDaemon) kill() {
	if d.process != nil {
		d.process.Process.Kill()
		withinLimit("the daemon exits", d.process.Wait)
		d.process = nil
	}
}

func newClient(t *testing.T, config Config) *Client {
	client, err := New(config)
	check(t, err)
	// On a busy machine a daemon can take any time, so a test that needs a head start or an epoch to end sets it.
	for _, kind := range []Kind{KindWindowPoSt, KindWinningPoSt} {
		adjust(client, kind, func(p *policy) { p.headStart, p.lifetime = waitLimit, max(p.lifetime, waitLimit) })
	}
	t.Cleanup(func() { check(t, withinLimit("the client is closed", client.Close)) })
	return client
}

func status(t *testing.T, client *Client) Status {
	t.Helper()
	status, err := client.Status(testContext(t))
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
	type result struct {
		proof Proof
		err   error
	}
	done := make(chan result, 1)
	go func() {
		proof, err := call(ctx, request)
		done <- result{proof, err}
	}()
	return func() (Proof, error) {
		select {
		case result := <-done:
			return result.proof, result.err
		case <-time.After(waitLimit):
			return Proof{}, errors.New("timed out waiting until the call returns")
		}
	}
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

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) count(words string) int { return strings.Count(b.String(), words) }

func (b *logBuffer) await(t *testing.T, words string) {
	t.Helper()
	eventually(t, "the log says "+words, func() bool { return b.count(words) > 0 })
}

// shorten changes one of the package's times until the test and its clients have ended.
func shorten(t *testing.T, limit *time.Duration, length time.Duration) {
	old := *limit
	t.Cleanup(func() { *limit = old })
	*limit = length
}

// awaitRoom waits until the client has this much room for 2 KiB sectors, and an error with these words or none.
func awaitRoom(t *testing.T, client *Client, kind Kind, want int, words string) {
	t.Helper()
	eventually(t, fmt.Sprintf("the room for %s is %d, with %q", kind, want, words), func() bool {
		room, err := client.Room(kind, 2<<10, 0)
		return room == want && (err == nil) == (words == "") && strings.Contains(fmt.Sprint(err), words)
	})
}

func roomToSeal(client *Client, claimed int) int {
	room, _ := client.Room(KindPoRep, 0, claimed)
	return room
}

// adjust changes a client's policy for a kind, while it has no call.
func adjust(client *Client, kind Kind, change func(*policy)) {
	adjusted := client.policies[kind]
	change(&adjusted)
	client.policies[kind] = adjusted
}
