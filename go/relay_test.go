package outrigger

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"testing"

	"outrigger/internal/wire"
)

// relay stands between a client and a real daemon, for what a daemon on the CPU cannot be made to do: a slow link,
// and a prover that hangs.
type relay struct {
	// onProve is called once the start of a request has come, and the rest stays unread until it returns. It
	// returns whether to pass the request on. If it is nil, all are passed on.
	onProve func(label string) bool
}

// before starts the relay, and returns its address.
func (r relay) before(t *testing.T, d *testDaemon) string {
	path := filepath.Join(d.folder, "relay")
	listener, err := net.Listen("unix", path)
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.serve(client, filepath.Join(d.folder, "socket"))
		}
	}()
	return "unix://" + path
}

func (r relay) serve(client net.Conn, daemonPath string) {
	defer client.Close()
	daemon, err := net.Dial("unix", daemonPath)
	if err != nil {
		return
	}
	defer daemon.Close()
	go func() {
		defer client.Close()
		io.Copy(client, daemon)
	}()
	r.passCalls(bufio.NewReader(client), daemon)
}

func (r relay) passCalls(client *bufio.Reader, daemon io.Writer) {
	// The header and the tests' labels fit in peekBytes.
	const lengthBytes, peekBytes, traceBytes, tagCall = 4, 256, 18, 0
	for {
		prefix, err := client.Peek(lengthBytes)
		if err != nil {
			return
		}
		size := lengthBytes + int(binary.BigEndian.Uint32(prefix))
		start, err := client.Peek(min(size, peekBytes))
		if err != nil {
			return
		}
		destination := daemon
		if header := bytes.NewBuffer(start[lengthBytes:]); takeUint(header) == tagCall {
			takeUint(header)
			takeUint(header)
			header.Next(traceBytes)
			takeUint(header)
			method := wire.Method(takeUint(header))
			isProve := method == wire.MethodProve || method == wire.MethodProvePersistently
			if isProve && r.onProve != nil && !r.onProve(string(header.Next(int(takeUint(header))))) {
				destination = io.Discard
			}
		}
		if _, err := io.CopyN(destination, client, int64(size)); err != nil {
			return
		}
	}
}

// takeUint reads a number in bincode's variable-length form.
func takeUint(from *bytes.Buffer) uint64 {
	first, _ := from.ReadByte()
	if first <= 250 {
		return uint64(first)
	}
	var wide [8]byte
	copy(wide[:], from.Next(2<<(first-251)))
	return binary.LittleEndian.Uint64(wide[:])
}

func appendUint(to []byte, value uint64) []byte {
	return binary.LittleEndian.AppendUint64(append(to, 0xfd), value)
}

func appendText(to, text []byte) []byte { return append(appendUint(to, uint64(len(text))), text...) }

// neverProving is a relay at which every request vanishes. The daemon still answers status polls.
var neverProving = relay{onProve: func(string) bool { return false }}
