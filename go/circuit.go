package outrigger

import (
	"fmt"
	"slices"
)

// sectorSizes are in the order of Filecoin's proof numbers, which come in groups of five.
var sectorSizes = [...]sectorSize{{2 << 10, "2k"}, {8 << 20, "8m"}, {512 << 20, "512m"}, {32 << 30, "32g"}, {64 << 30, "64g"}}

type sectorSize struct {
	bytes uint64
	name  string
}

// circuit is a kind of proof at a sector size. A size of zero stands for any size.
type circuit struct {
	kind        Kind
	sectorBytes uint64
}

func circuitOf(kind Kind, registeredProof int64) circuit {
	return circuit{kind, sectorSizes[uint64(registeredProof)%uint64(len(sectorSizes))].bytes}
}

// ids returns the daemon's name for the circuit, or its names for every size.
func (c circuit) ids() (ids []string) {
	for _, size := range sectorSizes {
		if c.sectorBytes == 0 || c.sectorBytes == size.bytes {
			ids = append(ids, string(c.kind)+"-"+size.name)
		}
	}
	return ids
}

func (c circuit) check() error {
	if !slices.Contains(kinds[:], c.kind) {
		return fmt.Errorf("%w: %q is not a kind of proof", ErrBadInput, c.kind)
	}
	if len(c.ids()) == 0 {
		return fmt.Errorf("%w: no sector has %d bytes", ErrBadInput, c.sectorBytes)
	}
	return nil
}
