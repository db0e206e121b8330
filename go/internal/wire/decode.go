package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// maxAnswerBytes is far above the largest answer, which is a full daemon's status.
const maxAnswerBytes = 64 << 20

// tlsAlert is the first two bytes of a TLS alert: its record type, and its major version.
const tlsAlert = 0x1503

// ErrWantsTLS says that the other side has answered a plain call with a TLS alert.
var ErrWantsTLS = errors.New("it wants TLS")

// ReadAnswer reads one frame. It allocates memory as bytes arrive, and not for the length that the frame
// claims.
func ReadAnswer(from io.Reader) (Answer, error) {
	var prefix [lengthBytes]byte
	if _, err := io.ReadFull(from, prefix[:]); err != nil {
		return Answer{}, err
	}
	length := binary.BigEndian.Uint32(prefix[:])
	if length>>16 == tlsAlert {
		return Answer{}, ErrWantsTLS
	}
	if length > maxAnswerBytes {
		return Answer{}, fmt.Errorf("an answer claims %d bytes, and the limit is %d", length, maxAnswerBytes)
	}
	var payload bytes.Buffer
	if _, err := io.CopyN(&payload, from, int64(length)); err != nil {
		return Answer{}, fmt.Errorf("an answer is cut short: %w", err)
	}
	in := decoder{rest: payload.Bytes()}
	answer := in.answer()
	if len(in.rest) > 0 {
		in.fail(fmt.Errorf("%d bytes follow its value", len(in.rest)))
	}
	if in.err != nil {
		return Answer{}, fmt.Errorf("an answer is malformed: %w", in.err)
	}
	return answer, nil
}

// decoder keeps its first error, and reads zeros from then on.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) answer() Answer {
	answer := Answer{ID: d.uint()}
	if d.isError() {
		// An error from tarpc itself: an I/O error kind, which is of no use here, and a message.
		d.uint()
		answer.Failure = &Failure{CauseInternal, string(d.bytes())}
		return answer
	}
	switch answer.Method = Method(d.uint()); answer.Method {
	case MethodHello:
		answer.Version = Version{d.uint(), string(d.bytes())}
	case MethodStatus:
		answer.Status = d.bytes()
	case MethodAvailability:
		answer.Availability = Availability{d.uint(), d.uint(), d.bytes()}
	case MethodProve, MethodProvePersistently, MethodProveCompressed:
		if d.isError() {
			answer.Failure = &Failure{Cause(d.uint()), string(d.bytes())}
		} else {
			answer.Proof = d.proof()
		}
	default:
		d.fail(fmt.Errorf("method %d was never called", answer.Method))
	}
	return answer
}

func (d *decoder) proof() Proof {
	proof := Proof{JobID: string(d.bytes()), Bytes: d.bytes(), Micros: map[string]uint64{}}
	for left := d.uint(); left > 0 && d.err == nil; left-- {
		stage := string(d.bytes())
		proof.Micros[stage] = d.uint()
	}
	return proof
}

func (d *decoder) isError() bool {
	tag := d.uint()
	if tag > 1 {
		d.fail(fmt.Errorf("a result has the tag %d", tag))
	}
	return tag == 1
}

func (d *decoder) uint() uint64 {
	var first [1]byte
	copy(first[:], d.take(1))
	switch tag := first[0]; {
	case tag <= 250:
		return uint64(tag)
	case tag <= 0xfd:
		var littleEndian [8]byte
		copy(littleEndian[:], d.take(2<<(tag-0xfb)))
		return binary.LittleEndian.Uint64(littleEndian[:])
	default:
		d.fail(fmt.Errorf("a number starts with %#x", tag))
		return 0
	}
}

func (d *decoder) bytes() []byte {
	return d.take(d.uint())
}

func (d *decoder) take(count uint64) []byte {
	if count > uint64(len(d.rest)) {
		d.fail(errors.New("it ends within a value"))
		return nil
	}
	taken := d.rest[:count:count]
	d.rest = d.rest[count:]
	return taken
}

func (d *decoder) fail(err error) {
	if d.rest = nil; d.err == nil {
		d.err = err
	}
}
