package wire

import (
	"sync"

	"github.com/klauspost/compress/zstd"
)

// Compressible is a call for a proof that is yet to be compressed. It shares no memory with its request.
type Compressible struct {
	// head repeats the request's first fields, and plain is the label and the request.
	head, plain []byte
}

// encoder is safe for concurrent use. It has a state for each kind, so that no PoSt waits for sealing's.
var encoder = sync.OnceValue(func() *zstd.Encoder {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(int(KindWinningPoSt)+1))
	if err != nil {
		panic(err)
	}
	return encoder
})

// ProveCompressed is like Prove, but a PoRep's vanilla proof is its Phase1Out itself.
func ProveCompressed(label string, request Request) *Compressible {
	const present = 1
	var head []byte
	for _, number := range []uint64{uint64(request.Kind), present, request.RegisteredProof, request.SectorSize} {
		head = appendUint(head, number)
	}
	return &Compressible{head, Prove(label, request).Arguments}
}

// Compress makes the call that stands in for method.
func (c *Compressible) Compress(method Method) Call {
	var isPersistent uint64
	if method == MethodProvePersistently {
		isPersistent = 1
	}
	arguments := appendUint(appendUint(c.head, isPersistent), uint64(len(c.plain)))
	return Call{MethodProveCompressed, appendBytes(arguments, encoder().EncodeAll(c.plain, nil))}
}
