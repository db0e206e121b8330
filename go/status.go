package outrigger

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"
)

// Status is what a daemon is doing.
type Status struct {
	// Software is the daemon's name and version.
	Software      string  `json:"-"`
	UptimeSeconds float64 `json:"uptime_seconds"`
	// TestParamsAllowed warns that the daemon may make proofs that no network accepts.
	TestParamsAllowed bool `json:"test_params_allowed"`
	MaxRequestBytes   int  `json:"max_request_bytes"`
	// MaxJobs limits the number of sealing jobs, and separately the number of PoSts.
	MaxJobs int      `json:"max_jobs"`
	Devices []Device `json:"devices"`
	// Jobs are every caller's unfinished ones, oldest first.
	Jobs   []Job           `json:"jobs"`
	Totals map[Kind]Totals `json:"totals"`
	// Stopping says that the daemon is finishing its jobs, and admits only PoSts.
	Stopping bool `json:"stopping"`
}

// Device is a GPU, or the CPU back end, whose byte counts are zero.
type Device struct {
	Name       string `json:"name"`
	TotalBytes uint64 `json:"total_bytes"`
	FreeBytes  uint64 `json:"free_bytes"`
	// Benched says that the daemon has taken the device out of service, because it kept failing.
	Benched bool `json:"benched"`
	// Kinds are the kinds of proof that the device is configured to make.
	Kinds []Kind `json:"kinds"`
}

// Job is a proof that is queued or under way.
type Job struct {
	ID    string `json:"id"`
	Label string `json:"label"`
	Kind  Kind   `json:"kind"`
	// Phase is "reading", "loading", "queued", "synthesizing", "proving" or "verifying".
	Phase      string  `json:"phase"`
	AgeSeconds float64 `json:"age_seconds"`
}

// Totals count the jobs that have ended since the daemon started.
type Totals struct {
	Completed uint64 `json:"completed"`
	Failed    uint64 `json:"failed"`
	Cancelled uint64 `json:"cancelled"`
}

// Capacity is how many more jobs a daemon would admit.
type Capacity struct {
	// Sealing is for PoReps and Snaps together, and PoSt for both PoSts.
	Sealing, PoSt int
}

func (s Status) capacity() Capacity {
	free := Capacity{s.MaxJobs, s.MaxJobs}
	for _, job := range s.Jobs {
		if job.Kind.isSealing() {
			free.Sealing--
		} else {
			free.PoSt--
		}
	}
	return free
}

func (s Status) canSeal() bool {
	seals := func(device Device) bool { return !device.Benched && slices.ContainsFunc(device.Kinds, Kind.isSealing) }
	return !s.Stopping && slices.ContainsFunc(s.Devices, seals)
}

// Status asks the daemon. It does not wait out [Config.Grace].
func (c *Client) Status(ctx context.Context) (Status, error) {
	if c.connector == nil {
		return Status{}, fmt.Errorf("%w: the client has no Address", ErrUnavailable)
	}
	return c.connector.status(ctx)
}

// Capacity asks the daemon. It does not wait out [Config.Grace].
func (c *Client) Capacity(ctx context.Context) (Capacity, error) {
	status, err := c.Status(ctx)
	return status.capacity(), err
}

// SealingRoom says how many more PoReps and Snaps to take on. claimed is the number that the caller has taken
// on already, whether or not it has sent them. SealingRoom never blocks: it uses the daemon's status, which
// is polled once a second.
//
// The answer is zero while the daemon is full. It is also zero while the daemon cannot seal, unless there is
// a fallback that is Ready. The limit is then [Config.MaxFallbacks], so that other machines get the work that
// would only queue here.
//
// A daemon cannot seal while it is down or stopping, while it has no device for sealing that is in service,
// and for a minute after it has failed a sealing job through its own fault.
func (c *Client) SealingRoom(claimed int) int {
	limit := math.MaxInt32
	if c.connector != nil {
		if state := c.connector.current(); c.connector.canSeal(state) {
			limit = state.sealingLimit
		} else {
			limit = c.fallback.sealingLimit()
		}
	}
	if c.config.MaxPending > 0 {
		limit = min(limit, c.config.MaxPending)
	}
	return max(limit-claimed, 0)
}

// How long SealingRoom treats the daemon as unable to seal after it has failed a sealing job.
const sealingBackoff = time.Minute

// canSeal says whether sealing work that is sent now is likely to be proved.
func (c *connector) canSeal(state *connectionState) bool {
	failedAt := c.sealingFailedAt.Load()
	return state.isUp() && state.status.canSeal() && (failedAt == nil || time.Since(*failedAt) > sealingBackoff)
}
