//go:build go1.25

package simulation

import (
	"testing"
	"testing/synctest"
)

// simulate runs a test on a clock that jumps ahead whenever every goroutine waits.
func simulate(t *testing.T, test func(*testing.T)) { synctest.Test(t, test) }
