// Package wire writes and reads the frames of Outrigger's native protocol, as docs/protocol.md
// gives them.
package wire

// Protocol is what this client says in hello, and the least that it needs of a daemon. With 3 it promises to send
// nothing behind a large request, so the daemon may leave one unread until it has the memory.
const Protocol = 3

// The first protocols that have MethodProveCompressed and MethodAvailability.
const CompressedProtocol, AvailabilityProtocol = 4, 4

// Method is a method's number.
type Method uint64

// The methods that the client uses.
const (
	MethodHello Method = iota
	MethodStatus
	MethodProve
	// MethodProvePersistently has the arguments and the value of MethodProve. A PoSt waits at the daemon through
	// trouble that passes, such as benched cards, where MethodProve fails.
	MethodProvePersistently Method = 10
	MethodProveCompressed   Method = 11
	MethodAvailability      Method = 12
)

// Kind is a kind of proof.
type Kind uint64

// The kinds, in the daemon's order.
const (
	KindPoRep Kind = iota
	KindSnap
	KindWindowPoSt
	KindWinningPoSt
)

// Cause is what a failure is blamed on. Later daemons may know more.
type Cause uint64

// The causes, in the daemon's order.
const (
	CauseInput Cause = iota
	CauseParameters
	CauseDevice
	CauseBusy
	CauseCancelled
	CauseInternal
	CauseMemory
	CauseUnknownJob
	CauseStopping
)

// Version is what each side says in hello.
type Version struct {
	Protocol uint64
	Software string
}

// Request asks for a proof. The daemon ignores the fields that its kind does not use.
type Request struct {
	Kind                         Kind
	RegisteredProof              uint64
	SectorSize                   uint64
	Miner                        uint64
	Sector                       uint64
	VanillaProofs                [][]byte
	Randomness                   []byte
	PartitionIndex               uint32
	CommROld, CommRNew, CommDNew []byte
}

// Proof is a job's result.
type Proof struct {
	JobID  string
	Bytes  []byte
	Micros map[string]uint64
}

// Availability is what a poll learns.
type Availability struct {
	UptimeMicros, Digest uint64
	// Status has some of the status's keys. It is empty if the call named this Digest.
	Status []byte
}

// Failure is why there is no result.
type Failure struct {
	Cause   Cause
	Message string
}

// Answer answers the call with the same ID. It holds a Failure, or the value of its Method.
type Answer struct {
	ID           uint64
	Method       Method
	Failure      *Failure
	Version      Version
	Status       []byte
	Availability Availability
	Proof        Proof
}
