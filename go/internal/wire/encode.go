package wire

import (
	"encoding/binary"
	"math"
	"time"
)

const (
	lengthBytes = 4
	tagCall     = 0

	// MaxTimeLeft is the most time that a call is given. Above two years the daemon hangs up.
	MaxTimeLeft = 365 * 24 * time.Hour
	// MaxCallBytes is the largest Size that any daemon answers. Above it the daemon hangs up.
	MaxCallBytes = 1 << 30
	// maxHeaderBytes bounds what a frame holds before its arguments, the length aside.
	maxHeaderBytes = 48
)

// Call is a method with its encoded arguments. It shares no memory with the values that were encoded.
type Call struct {
	Method    Method
	Arguments []byte
}

// Hello exchanges versions.
func Hello(caller Version) Call {
	return Call{MethodHello, appendBytes(appendUint(nil, caller.Protocol), []byte(caller.Software))}
}

// Status asks for the daemon's status, as JSON.
func Status() Call {
	return Call{Method: MethodStatus}
}

// Poll asks for the daemon's Availability. known is the Digest of the last answer.
func Poll(known uint64) Call {
	return Call{MethodAvailability, appendUint(nil, known)}
}

// Prove asks for a proof. The label must be valid UTF-8, or the daemon refuses the request.
func Prove(label string, request Request) Call {
	const present, maxUintBytes, smallFieldBytes = 1, 9, 256
	size := len(label) + smallFieldBytes
	for _, proof := range request.VanillaProofs {
		size += maxUintBytes + len(proof)
	}
	to := appendBytes(make([]byte, 0, size), []byte(label))
	for _, number := range []uint64{
		uint64(request.Kind), present, request.RegisteredProof, request.SectorSize, request.Miner, request.Sector,
		uint64(len(request.VanillaProofs)),
	} {
		to = appendUint(to, number)
	}
	for _, proof := range request.VanillaProofs {
		to = appendBytes(to, proof)
	}
	to = appendUint(appendBytes(to, request.Randomness), uint64(request.PartitionIndex))
	return Call{MethodProve, appendBytes(appendBytes(appendBytes(to, request.CommROld), request.CommRNew), request.CommDNew)}
}

// Size is the most that the call counts against the daemon's limit on a request.
func (c Call) Size() int {
	return maxHeaderBytes + len(c.Arguments)
}

// Header is the call's frame up to its arguments. The daemon drops the call after timeLeft.
func (c Call) Header(id uint64, timeLeft time.Duration) []byte {
	timeLeft = min(max(timeLeft, 0), MaxTimeLeft)
	header := append(make([]byte, lengthBytes, lengthBytes+maxHeaderBytes), tagCall)
	header = appendUint(appendUint(header, uint64(timeLeft/time.Second)), uint64(timeLeft%time.Second))
	header = appendUint(appendUint(appendNoTrace(header), id), uint64(c.Method))
	return withLength(header, len(c.Arguments))
}

func withLength(start []byte, bytesToFollow int) []byte {
	binary.BigEndian.PutUint32(start, uint32(len(start)-lengthBytes+bytesToFollow))
	return start
}

func appendNoTrace(to []byte) []byte {
	const traceAndSpanBytes, unsampled = 17, 1
	return append(append(to, make([]byte, traceAndSpanBytes)...), unsampled)
}

// appendUint appends a number in bincode's variable-length form.
func appendUint(to []byte, value uint64) []byte {
	switch {
	case value <= 250:
		return append(to, byte(value))
	case value <= math.MaxUint16:
		return binary.LittleEndian.AppendUint16(append(to, 0xfb), uint16(value))
	case value <= math.MaxUint32:
		return binary.LittleEndian.AppendUint32(append(to, 0xfc), uint32(value))
	default:
		return binary.LittleEndian.AppendUint64(append(to, 0xfd), value)
	}
}

func appendBytes(to, value []byte) []byte {
	return append(appendUint(to, uint64(len(value))), value...)
}
