package outrigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
)

// OnlyPoSts is the [Config.MaxFallbacks] with which no sealing falls back. Any number below zero means the same.
const OnlyPoSts = -1

// Config sets up a [Client]. It needs an Address, a Local, or both.
type Config struct {
	// Address is where the daemon listens: unix://PATH or HOST:PORT. If it is empty, every call goes straight
	// to Local, and all the settings below but Local and MaxPending are ignored.
	Address string

	// Standbys are the addresses of further daemons, separated by commas. A proof goes to the first daemon that
	// is ready for it, and on to the next for the same reasons as it falls back. Local comes last. Sealing does
	// not move because a queue is full: the standbys share no load.
	Standbys string

	// TLSFolder has the ca.pem, cert.pem and key.pem for a daemon with mutual TLS. [New] reads
	// them. Every TCP address uses them, and a Unix socket does not.
	TLSFolder string

	// TLSName is the name that each daemon's certificate must have. By default that is the host in its address.
	TLSName string

	// Local makes proofs without the daemon. Beside an Address, it is used only with Fallback.
	Local Local

	// Fallback has Local make a proof when the daemon is absent, dies, loses its devices, exceeds ProveTimeout or
	// fails for another reason. Sealing does not fall back if the request is bad, the job is cancelled at the daemon
	// or the queue is full.
	//
	// For a PoSt, Local also starts beside the daemons if they have made no proof in time. They have 3 minutes in all
	// for a WindowPoSt and 5 seconds for a WinningPoSt, or a quarter of the time until the context's deadline if that
	// is less. The first proof ends the call, and cancels the others without waiting for them.
	Fallback bool

	// MaxFallbacks limits the PoReps and Snaps that Local makes at once, since each can take
	// 128 GiB. PoSts neither count nor wait. Zero means 1, and [OnlyPoSts] none.
	MaxFallbacks int

	// MaxPending caps the [Client.Room] for PoReps and Snaps. Zero or less leaves it to the daemon's own limit.
	MaxPending int

	// ProveTimeout is how long a daemon may take over one attempt, queueing included. Sealing that exceeds it moves on,
	// or fails with [context.DeadlineExceeded]. A PoSt is also sent again. It does not apply to Local. Zero means no
	// limit.
	ProveTimeout time.Duration

	// Grace is how long a lost daemon has to return, counted from when it was lost or from [New]. After that the next
	// prover starts, and sealing fails if there is none. A WinningPoSt gives no grace, and nor does any call while a
	// standby is ready. A PoSt is also sent again for this long to a daemon that lacks the parameters. Zero means 10
	// seconds; below zero, there is none.
	Grace time.Duration

	// Patience is for a caller that can give a PoSt to another machine. The PoSt fails once every attempt at it has
	// failed for this long, except that a prover whose own failures have not gone on for that long may finish its
	// attempt. Zero or less means that a PoSt is tried for as long as it is of use.
	Patience time.Duration

	// Logger gets a line for each fallback, when a proof is held up, and when a daemon comes or goes. Nil means
	// [slog.Default].
	Logger *slog.Logger
}

// Local is a prover of the caller's own.
//
// The methods should stop when their context ends. A WinningPoSt that falls back needs the GPU and the
// memory, so it cancels the PoReps and Snaps that have fallen back. They are started again when the
// WinningPoSt is done.
type Local interface {
	// Ready says, without blocking, whether the parameter files are present. A fallback waits until Ready
	// returns true, and fails if Ready returns an error.
	Ready() (bool, error)

	PoRep(context.Context, PoRep) ([]byte, error)
	Snap(context.Context, Snap) ([]byte, error)
	WindowPoSt(context.Context, WindowPoSt) ([]byte, error)
	WinningPoSt(context.Context, WinningPoSt) ([]byte, error)
}

// withDefaults checks the configuration, and replaces zero and negative values with the values that they
// stand for.
func (c Config) withDefaults() (Config, error) {
	c.Address = strings.TrimSpace(c.Address)
	switch {
	case c.Address == "" && c.Local == nil:
		return c, errors.New("neither Address nor Local is set")
	case c.Fallback && c.Local == nil:
		return c, errors.New("there is no Local for the Fallback")
	case c.ProveTimeout < 0:
		return c, errors.New("a ProveTimeout cannot be negative")
	}
	c.MaxFallbacks = max(cmp.Or(c.MaxFallbacks, 1), 0)
	c.Grace = max(cmp.Or(c.Grace, 10*time.Second), 0)
	c.Patience = cmp.Or(max(c.Patience, 0), forever)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, nil
}

// addresses returns the Address and then the Standbys, or nothing if there is no Address.
func (c Config) addresses() ([]address, error) {
	if c.Address == "" {
		return nil, nil
	}
	primary, err := parseAddress(c.Address)
	if err != nil {
		return nil, err
	}
	all := []address{primary}
	for text := range strings.SplitSeq(c.Standbys, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		standby, err := parseAddress(text)
		if err != nil {
			return nil, fmt.Errorf("in Standbys: %w", err)
		}
		if slices.Contains(all, standby) {
			return nil, fmt.Errorf("in Standbys: %s is given twice", standby)
		}
		all = append(all, standby)
	}
	for index := range all {
		if folder := strings.TrimSpace(c.TLSFolder); folder != "" && all[index].isRemote() {
			if all[index].tls, err = readTLSFolder(folder, strings.TrimSpace(c.TLSName)); err != nil {
				return nil, fmt.Errorf("TLSFolder: %w", err)
			}
		}
	}
	return all, nil
}
