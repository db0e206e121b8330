//go:build !go1.25

package simulation

import "testing"

func simulate(t *testing.T, _ func(*testing.T)) { t.Skip("a simulated clock needs Go 1.25") }
