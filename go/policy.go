package outrigger

import (
	"cmp"
	"math"
	"time"
)

const (
	forever   = time.Duration(math.MaxInt64)
	unlimited = math.MaxInt32
)

// policy is all that the proving loop knows of a kind of proof.
type policy struct {
	// isPersistent is for a proof that is lost if it is late. Its provers work side by side, and each is tried again
	// after a failure. Otherwise one prover works at a time, and a daemon that has failed must restart first.
	isPersistent bool

	// The next prover starts when a daemon has refused the job, has been absent for grace, or has used its turn, which
	// for a persistent proof is an equal share of headStart.
	grace, headStart time.Duration

	// maxLosses is how many daemons may be lost while they have the request, which may be what crashes them.
	maxLosses int
	// rest is the pause before a prover that has failed a persistent proof gets it again.
	rest time.Duration
	// waitsAtDaemon asks a daemon that has refused the job to keep it from then on, through trouble that passes.
	// That hides its failures, so it does not go with a limit on patience.
	waitsAtDaemon bool
	// patience is how long every attempt may fail before the call does.
	patience time.Duration

	// lifetime is how long the call lasts at most. Its end cancels every attempt.
	lifetime time.Duration
}

func policies(config Config) map[Kind]policy {
	sealing := policy{grace: config.Grace, maxLosses: 2, patience: forever, lifetime: forever}
	return map[Kind]policy{
		KindPoRep: sealing,
		KindSnap:  sealing,
		// A deadline is open for 30 minutes, and Local needs many of them. The rest is the daemon's own between its
		// attempts at a persistent PoSt.
		KindWindowPoSt: {
			isPersistent: true, grace: config.Grace, headStart: 3 * time.Minute,
			maxLosses: unlimited, rest: 5 * time.Second, waitsAtDaemon: config.Patience == forever,
			patience: config.Patience, lifetime: forever,
		},
		// A block is worth nothing after its epoch of 30 seconds. The head start is several times what a card needs,
		// and leaves Local most of the epoch.
		KindWinningPoSt: {
			isPersistent: true, grace: 0, headStart: 5 * time.Second,
			maxLosses: unlimited, rest: pollPeriod, patience: config.Patience, lifetime: 30 * time.Second,
		},
	}
}

// turnOfEach is how long each daemon may keep the next prover waiting. timeLeft is the time until the caller's deadline.
func (p policy) turnOfEach(config Config, daemons int, timeLeft time.Duration) time.Duration {
	if !p.isPersistent {
		return cmp.Or(config.ProveTimeout, forever)
	}
	// Local needs minutes where a daemon needs seconds, so it gets most of the time.
	return min(p.headStart, timeLeft/4) / time.Duration(daemons)
}
