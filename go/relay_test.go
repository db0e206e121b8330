package outrigger

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"outrigger/internal/wire"
)

// relay stands between a client and a real daemon, for what a daemon on the CPU cannot be made to do: a slow link,
// benched cards, and a prover that hangs.
type relay struct {
	// onProve is called once the start of a request has come, and the rest stays unread until it returns. It
	// returns whether to pass the request on. If it is nil, all are passed on.
	onProve func(relayedCall) bool
}

type relayedCall struct {
	method wire.Method
	label  string
	// refuse answers the call in the daemon's place.
	refuse func(cause wire.Cause, message string)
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
	var writing sync.Mutex
	answer := func(payload []byte) {
		writing.Lock()
		defer writing.Unlock()
		client.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...))
	}
	go func() {
		defer client.Close()
		r.passAnswers(daemon, answer)
	}()
	r.passCalls(bufio.NewReader(client), daemon, answer)
}

func (r relay) passCalls(client *bufio.Reader, daemon io.Writer, answer func([]byte)) {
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
			id, method := takeUint(header), wire.Method(takeUint(header))
			refuse := func(cause wire.Cause, message string) {
				answer(appendText(append(appendUint(nil, id), 0, byte(method), 1, byte(cause)), []byte(message)))
			}
			isProve := method == wire.MethodProve || method == wire.MethodProvePersistently
			if isProve && r.onProve != nil && !r.onProve(relayedCall{method, string(header.Next(int(takeUint(header)))), refuse}) {
				destination = io.Discard
			}
		}
		if _, err := io.CopyN(destination, client, int64(size)); err != nil {
			return
		}
	}
}

func (r relay) passAnswers(daemon io.Reader, answer func([]byte)) {
	for {
		var length uint32
		if binary.Read(daemon, binary.BigEndian, &length) != nil {
			return
		}
		payload := make([]byte, length)
		if _, err := io.ReadFull(daemon, payload); err != nil {
			return
		}
		answer(payload)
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
var neverProving = relay{onProve: func(relayedCall) bool { return false }}
