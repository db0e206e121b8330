package outrigger

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	"outrigger/internal/wire"
)

// meteredLink is a TCP address for a real daemon, which counts the bytes each way.
type meteredLink struct {
	address  string
	up, down counter
}

type counter struct{ atomic.Int64 }

func (c *counter) Write(bytes []byte) (int, error) {
	c.Add(int64(len(bytes)))
	return len(bytes), nil
}

func linkTo(t *testing.T, d *testDaemon) *meteredLink {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	link := &meteredLink{address: listener.Addr().String()}
	pass := func(to, from net.Conn, count *counter) {
		defer to.Close()
		io.Copy(to, io.TeeReader(from, count))
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if daemon, err := net.Dial("unix", d.folder+"/socket"); err == nil {
				go pass(daemon, client, &link.up)
				go pass(client, daemon, &link.down)
			}
		}
	}()
	return link
}

func TestAPoRepCrossesTCPCompressedAndItsProofNamesItsDaemon(t *testing.T) {
	link := linkTo(t, runningDaemon(t, "", "porep-2k"))
	request, verify := sample[PoRep](t, "porep-2k", 1)
	proof, err := newClient(t, Config{Address: link.address}).PoRep(testContext(t), request)
	verify(proof, err)
	if sent := link.up.Load(); sent > int64(len(request.Phase1Out))/2 || proof.Address != link.address {
		t.Errorf("%d bytes were sent for %d, to %q", sent, len(request.Phase1Out), proof.Address)
	}
}

func TestA32GiBPoRepFitsFourSecondsOfA20MegabitLink(t *testing.T) {
	request, _ := sample[PoRep](t, "porep-32g", 1)
	if size := wire.ProveCompressed("", request.job().request).Compress(wire.MethodProve).Size(); size > 9e6 {
		t.Errorf("it has %d bytes", size)
	}
}

func TestAnIdleClientDrawsUnder50MBADay(t *testing.T) {
	link := linkTo(t, runningDaemon(t, "", "wpost-2k"))
	client := newClient(t, Config{Address: link.address})
	awaitRoom(t, client, KindWindowPoSt, 1, "")
	afterPoll := func() int64 {
		<-client.daemons[0].view().replaced
		return link.up.Load() + link.down.Load()
	}
	// Three TLS records, and five packets of TCP over IPv6.
	const overhead = 3*22 + 5*72
	eventually(t, "a poll is small", func() bool {
		before := afterPoll()
		return (afterPoll()-before+overhead)*86400 < 50e6
	})
	if host := status(t, client).Host; host == "" {
		t.Error("the status is not whole")
	}
}

func TestALocalThatCanNeverBeUsedIsLogged(t *testing.T) {
	var log logBuffer
	newClient(t, Config{Address: absentMock(t).path, Local: fakeLocal{}, Logger: log.logger()})
	log.await(t, "Local will never be used")
}
