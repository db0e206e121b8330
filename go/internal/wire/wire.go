// Package wire writes the frames of Outrigger's native protocol, as docs/protocol.md gives them.
package wire

import (
	"encoding/binary"
	"math"
	"time"
)

// AppendUint appends a number in bincode's variable-length form.
func AppendUint(to []byte, value uint64) []byte {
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

// AppendString appends a string, or any bytes, after their length.
func AppendString(to []byte, value string) []byte {
	return append(AppendUint(to, uint64(len(value))), value...)
}

// Call gives the frame that calls a method with encoded arguments. The daemon drops the call
// once timeLeft has passed.
func Call(id uint64, timeLeft time.Duration, method uint64, arguments []byte) []byte {
	const lengthBytes, request, traceAndSpanBytes, unsampled = 4, 0, 17, 1
	timeLeft = max(timeLeft, 0)
	frame := append(make([]byte, lengthBytes), request)
	frame = AppendUint(AppendUint(frame, uint64(timeLeft/time.Second)), uint64(timeLeft%time.Second))
	frame = append(append(frame, make([]byte, traceAndSpanBytes)...), unsampled)
	frame = append(AppendUint(AppendUint(frame, id), method), arguments...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-lengthBytes))
	return frame
}
