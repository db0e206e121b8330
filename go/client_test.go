package outrigger

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"
)

func TestBothPoStsVerifyAndAreCounted(t *testing.T) {
	client := newClient(t, Config{Address: runningDaemon(t, "", "wpost-2k", "winning-2k").address()})
	winning, verify := sample[WinningPoSt](t, "winning-2k", 1)
	verify(client.WinningPoSt(testContext(t), winning))

	window, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	window.Label = "not UTF-8: \xff\n" + strings.Repeat("é", 5000)
	ctx, cancel := context.WithTimeout(testContext(t), 100*365*24*time.Hour)
	defer cancel()
	proof, err := client.WindowPoSt(ctx, window)
	verify(proof, err)
	if proof.Local || proof.JobID == "" || proof.Stages["device"] <= 0 || proof.Stages["total"] < proof.Stages["device"] {
		t.Errorf("the proof's record is %+v", proof)
	}
	got := status(t, client)
	if !strings.HasPrefix(got.Software, "outrigger ") || !got.TestParamsAllowed || len(got.Devices) != 1 ||
		got.Totals[KindWindowPoSt].Completed != 1 || got.Totals[KindWinningPoSt].Completed != 1 {
		t.Errorf("the status is %+v", got)
	}
}

func TestAPoRepOf60MBVerifies(t *testing.T) {
	client := newClient(t, Config{Address: runningDaemon(t, "", "porep-2k").address()})
	request, verify := sample[PoRep](t, "porep-2k", 7)
	request.Phase1Out = append(bytes.Repeat([]byte(" "), 45e6), request.Phase1Out...)
	if size := request.job().call().Size(); size < 60e6 {
		t.Fatalf("the request has only %d bytes", size)
	}
	verify(client.PoRep(testContext(t), request))
}

func TestEachOf16CallersGetsItsOwnProof(t *testing.T) {
	var logs logBuffer
	client := newClient(t, Config{Address: runningDaemon(t, "", "wpost-2k").address(), Logger: logs.logger()})
	var (
		requests  [16]WindowPoSt
		verifiers [16]func(Proof, error)
		outcomes  [16]func() (Proof, error)
	)
	for seed := range requests {
		requests[seed], verifiers[seed] = sample[WindowPoSt](t, "wpost-2k", seed)
	}
	for seed, request := range requests {
		outcomes[seed] = startCall(testContext(t), client.WindowPoSt, request)
	}
	for seed, verify := range verifiers {
		verify(outcomes[seed]())
	}
	if connections := logs.count("connected to"); connections != 1 {
		t.Errorf("the daemon was found %d times", connections)
	}
}

func TestACallerThatGivesUpStopsItsJobAndNeverFallsBack(t *testing.T) {
	d, _ := daemonThatHoldsSnaps(t, "")
	address := d.address()
	client := newClient(t, Config{Address: address, Local: fakeLocal{}, Fallback: true})
	request, _ := sample[Snap](t, "snap-2k", 1)
	cancelled := func(count uint64) {
		t.Helper()
		eventually(t, "the daemon cancels", func() bool { return status(t, client).Totals[KindSnap] == Totals{Cancelled: count} })
	}

	ctx, cancel := context.WithCancel(testContext(t))
	outcome := startCall(ctx, client.Snap, request)
	awaitPhase(t, client, "loading")
	cancel()
	wantError(t, context.Canceled, "")(outcome())
	cancelled(1)

	ctx, cancel = context.WithTimeout(testContext(t), time.Second)
	defer cancel()
	wantError(t, context.DeadlineExceeded, "")(client.Snap(ctx, request))
	cancelled(2)

	closing := newClient(t, Config{Address: address, Local: fakeLocal{}, Fallback: true})
	outcome = startCall(testContext(t), closing.Snap, request)
	awaitPhase(t, client, "loading")
	check(t, withinLimit("the client is closed", closing.Close))
	wantError(t, net.ErrClosed, "")(outcome())
	wantError(t, net.ErrClosed, "")(closing.Snap(testContext(t), request))
	cancelled(3)
}

func TestASnapIsCancelledByItsMinerAndSector(t *testing.T) {
	d, _ := daemonThatHoldsSnaps(t, "")
	client := newClient(t, Config{Address: d.address()})
	named, _ := sample[Snap](t, "snap-2k", 1)
	named.Miner, named.SectorNum = miner, 77
	unnamed := named
	unnamed.Miner, unnamed.Label = 0, "unnamed"
	outcome := startCall(testContext(t), client.Snap, named)
	startCall(testContext(t), client.Snap, unnamed)
	eventually(t, "both are admitted", func() bool { return len(status(t, client).Jobs) == 2 })

	_, err := command("cancel", "--connect", d.address(), "--miner", strconv.Itoa(miner), "--sector", "77")
	check(t, err)
	wantError(t, ErrCancelled, "")(outcome())
	eventually(t, "only the other is left", func() bool {
		jobs := status(t, client).Jobs
		return len(jobs) == 1 && jobs[0].Label == unnamed.Label
	})
}

func TestBadInputIsNamedCostsNoOtherCallAndIfSealingNeverFallsBack(t *testing.T) {
	var logs logBuffer
	address := runningDaemon(t, `daemon.max_request_size = "1MiB"`, "wpost-2k").address()
	client := newClient(t, Config{Address: address, Local: fakeLocal{}, Fallback: true, Logger: logs.logger()})
	request, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	outcome := startCall(testContext(t), client.WindowPoSt, request)

	wantError(t, ErrBadInput, "daemon.max_request_size")(client.PoRep(testContext(t), PoRep{Phase1Out: make([]byte, 1<<20)}))
	wantError(t, ErrBadInput, "Phase1Out is cut short")(client.PoRep(testContext(t), PoRep{Phase1Out: []byte("{")}))
	wantError(t, ErrBadInput, "")(client.Snap(testContext(t), Snap{RegisteredProof: -1}))
	request.Randomness = request.Randomness[1:]
	wantError(t, ErrBadInput, "randomness has 31 bytes")(newClient(t, Config{Address: address}).WindowPoSt(testContext(t), request))
	verify(outcome())
	if logs.count("connected to") != 1 || logs.count("falling back") != 0 {
		t.Errorf("the log is %s", &logs)
	}
}

func TestAFullDaemonStopsSealingClaimsButNotPoSt(t *testing.T) {
	d, _ := daemonThatHoldsSnaps(t, "daemon.max_jobs = 2", "wpost-2k")
	address := d.address()
	client := newClient(t, Config{Address: address, Local: fakeLocal{}, Fallback: true, MaxPending: 10})
	neighbour := newClient(t, Config{Address: address, MaxPending: 1})
	snap, _ := sample[Snap](t, "snap-2k", 1)
	window, verify := sample[WindowPoSt](t, "wpost-2k", 1)
	awaitRoom(t, client, KindPoRep, 2, "")
	awaitRoom(t, neighbour, KindPoRep, 1, "")

	ctx, cancel := context.WithCancel(testContext(t))
	defer cancel()
	startCall(ctx, client.Snap, snap)
	startCall(ctx, neighbour.Snap, snap)
	eventually(t, "both are admitted", func() bool { return len(status(t, client).Jobs) == 2 })
	if status(t, client).Room != nil {
		// The client's own job is among those that it has claimed, so only the neighbour's lowers the limit.
		awaitRoom(t, client, KindPoRep, 1, "")
	}
	wantError(t, ErrBusy, "daemon.max_jobs")(client.Snap(testContext(t), snap))
	verify(client.WindowPoSt(testContext(t), window))

	cancel()
	awaitRoom(t, client, KindPoRep, 2, "")
}

func TestAnotherServerAtTheAddressIsNamed(t *testing.T) {
	for _, server := range []struct {
		reply string
		want  error
		words string
	}{
		{"\x00\x00\x00\x08\x01\x00\x00\x02\x03old", ErrVersion, `("old") has protocol 2, and this client needs 3: upgrade the daemon`},
		{"HTTP/1.1 400 Bad Request\r\n\r\n", ErrUnavailable, "is not Outrigger"},
		{"\x00\x00\x00\x04\x01\x00\x01\x00", ErrUnavailable, "is not Outrigger"},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer listener.Close()
		go func() {
			for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
				socket.SetDeadline(time.Now().Add(waitLimit))
				socket.Read(make([]byte, 1))
				io.WriteString(socket, server.reply)
				io.Copy(io.Discard, socket)
				socket.Close()
			}
		}()
		config := Config{Address: listener.Addr().String(), Grace: -1, Local: fakeLocal{}}
		wantError(t, server.want, server.words)(newClient(t, config).Snap(testContext(t), Snap{}))
		if server.want == ErrVersion {
			wantError(t, ErrVersion, server.words)(newClient(t, config).WindowPoSt(testContext(t), WindowPoSt{}))
		}
		config.Fallback = true
		wantLocal(t, "snap")(newClient(t, config).Snap(testContext(t), Snap{Label: "snap"}))
	}
}

func TestAddressesAreReadAsTheDaemonReadsThem(t *testing.T) {
	for text, want := range map[string]string{
		"unix:///run/o.sock": "unix:///run/o.sock", "UNIX:/run/o.sock": "unix:///run/o.sock", "/run/a:b": "unix:///run/a:b",
		"o.sock": "unix://o.sock", "host:9820": "host:9820", "tcp://[::1]:1": "[::1]:1", "dns:///host:1": "host:1",
		"host": "", ":1": "", "host:99999": "", "unix://": "", "https://host:1": "", "/" + strings.Repeat("a", 107): "",
	} {
		if got, err := parseAddress(text); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
}

func TestAConfigThatCannotWorkIsRefused(t *testing.T) {
	for words, config := range map[string]Config{
		"neither Address nor Local": {Address: " "},
		"no Local":                  {Address: "o.sock", Fallback: true},
		"negative":                  {Address: "o.sock", ProveTimeout: -1},
		"HOST:PORT":                 {Address: "nonsense"},
		"in Standbys":               {Address: "o.sock", Standbys: "a.sock, nonsense"},
		"given twice":               {Address: "o.sock", Standbys: "unix://o.sock"},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), words) || errors.Is(err, ErrUnavailable) {
			t.Errorf("%+v gives %v", config, err)
		}
	}
}
