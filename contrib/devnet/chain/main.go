// The chain of `make test-devnet`: a Lotus full node with the real actors, FVM and verifiers, a mock beacon and no
// peers. It mines for a rival, and leaves the other miner to Curio. It needs Lotus's 2k build tag.
//
//	devchain serve FOLDER PLAN   run the chain that PLAN describes, in JSON
//	devchain srs FILE            write an insecure key for aggregating proofs
package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"
)

// plan is chain.py's Plan, which describes the fields.
type plan struct {
	Partitions      int `json:"partitions"`
	RivalFactor     int `json:"rival_factor"`
	LagSeconds      int `json:"lag_seconds"`
	PatienceSeconds int `json:"patience_seconds"`
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 3 && args[0] == "serve":
		var chosen plan
		if err := json.Unmarshal([]byte(args[2]), &chosen); err != nil {
			return err
		}
		return serve(args[1], chosen)
	case len(args) == 2 && args[0] == "srs":
		return os.WriteFile(args[1], aggregationKey(), 0o644)
	}
	return errors.New("usage: devchain serve FOLDER PLAN, or devchain srs FILE")
}
