package outrigger

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"
)

// Config sets up a [Client]. It needs an Address, a Local, or both.
type Config struct {
	// Address is the daemon's: unix://PATH or HOST:PORT. If it is empty, every call goes straight
	// to Local, and of the settings below only MaxPending counts.
	Address string

	// TLSFolder has the ca.pem, cert.pem and key.pem for a daemon with mutual TLS. [New] reads
	// them. A Unix socket does not use them.
	TLSFolder string

	// Local makes proofs without the daemon.
	Local Local

	// Fallback has Local make a proof when the daemon is absent, dies, loses its devices, exceeds
	// ProveTimeout or fails in another way of its own. Bad input and cancellation never fall
	// back, and a full queue does only for a PoSt.
	Fallback bool

	// MaxFallbacks limits the PoReps and Snaps that Local makes at once, since each can take
	// 128 GiB. PoSts neither count nor wait. Zero means 1; below zero, only PoSts fall back.
	MaxFallbacks int

	// MaxPending caps [Client.SealingRoom]. Zero or less leaves it to the daemon's own limit.
	MaxPending int

	// ProveTimeout is how long the daemon may take over a proof, queueing included. After it the
	// error is [context.DeadlineExceeded]. It does not bind Local. Zero means no limit.
	ProveTimeout time.Duration

	// Grace is how long calls wait for the daemon, counted from when it was lost or from [New].
	// A proof that was under way is sent again, once. A WinningPoSt has no grace, and with
	// Fallback gives the daemon 5 seconds in all.
	// Zero means 10 seconds; below zero, no call waits.
	Grace time.Duration

	// Logger gets a line for each fallback, and when the daemon comes or goes. Nil means
	// [slog.Default].
	Logger *slog.Logger
}

// Local is the caller's own prover: in Curio, ffiselect. Its methods are called concurrently.
// They return the bytes that go on chain, which the Client does not verify.
//
// They should stop when their context ends. A WinningPoSt that falls back cancels the PoReps and
// Snaps that did, to have their GPU and memory, and those start again after it.
type Local interface {
	// Ready says, without blocking, whether the parameter files are there. A fallback waits
	// until they are, or fails with the error.
	Ready() (bool, error)

	PoRep(context.Context, PoRep) ([]byte, error)
	Snap(context.Context, Snap) ([]byte, error)
	WindowPoSt(context.Context, WindowPoSt) ([]byte, error)
	WinningPoSt(context.Context, WinningPoSt) ([]byte, error)
}

// withDefaults checks the configuration and replaces its stand-in values with what they mean.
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
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, nil
}
