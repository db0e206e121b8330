package outrigger

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

// Status is what a daemon is doing.
type Status struct {
	// Software is the daemon's name and version.
	Software string `json:"-"`
	// Host is the name of the daemon's host.
	Host          string  `json:"host"`
	UptimeSeconds float64 `json:"uptime_seconds"`
	// TestParamsAllowed warns that the daemon may make proofs that no network accepts.
	TestParamsAllowed bool `json:"test_params_allowed"`
	MaxRequestBytes   int  `json:"max_request_bytes"`
	// MaxJobs limits the number of sealing jobs, and separately the number of each kind of PoSt.
	MaxJobs int      `json:"max_jobs"`
	Devices []Device `json:"devices"`
	// Jobs are every caller's unfinished ones, oldest first.
	Jobs   []Job           `json:"jobs"`
	Totals map[Kind]Totals `json:"totals"`
	// Uploads counts the requests that are still arriving. They count against MaxJobs, but are not among the Jobs yet.
	Uploads int `json:"uploads"`
	// Stopping says that the daemon is finishing its jobs, and admits only PoSts.
	Stopping bool `json:"stopping"`
	// Readiness has an entry for each circuit, under an id such as "porep-32g".
	Readiness map[string]Readiness `json:"readiness"`
	// Room is how many more requests of each kind the daemon would admit. It is nil if the daemon is too old to say.
	Room map[Kind]int `json:"room"`
}

// Readiness says whether a daemon can prove a circuit now.
type Readiness struct {
	Ready bool `json:"ready"`
	// Reason says why not.
	Reason string `json:"reason"`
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

func parseStatus(software string, text []byte) (Status, error) {
	status := Status{Software: software}
	if err := json.Unmarshal(text, &status); err != nil {
		return Status{}, fmt.Errorf("its status is malformed: %w", err)
	}
	return status, nil
}

// roomFor takes the queue of a daemon that does not publish its room to be empty. At worst a request is then refused
// as busy, whereas no room would keep every PoSt from being claimed.
func (s Status) roomFor(kind Kind) int {
	if room, isPublished := s.Room[kind]; isPublished {
		return room
	}
	return s.MaxJobs
}

// devicesFor counts the devices in service that take the kind.
func (s Status) devicesFor(kind Kind) (count int) {
	for _, device := range s.Devices {
		if !device.Benched && slices.Contains(device.Kinds, kind) {
			count++
		}
	}
	return count
}

// Status asks the daemon at [Config.Address]. It does not wait out [Config.Grace].
func (c *Client) Status(ctx context.Context) (Status, error) {
	if len(c.daemons) == 0 {
		return Status{}, fmt.Errorf("%w: the client has no Address", ErrUnavailable)
	}
	seen, err := c.daemons[0].freshView(ctx)
	if err != nil {
		return Status{}, err
	}
	// The caller gets a copy of its own.
	return parseStatus(seen.status.Software, seen.statusJSON)
}
