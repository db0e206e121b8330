// The chain of `make test-devnet`: a Lotus full node with the real actors, FVM and verifiers, a mock beacon and no
// peers. It mines for one miner, and leaves another to Curio. It needs Lotus's 2k build tag.
//
//	devchain serve FOLDER LAG CURIOS RIVALS   run a chain that began LAG ago, with so many sectors for each miner
//	devchain srs FILE                         write an insecure key for aggregating proofs
package main

import (
	"errors"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/filecoin-project/go-address"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 5 && args[0] == "serve":
		lag, lagErr := time.ParseDuration(args[2])
		curios, curiosErr := strconv.Atoi(args[3])
		rivals, rivalsErr := strconv.Atoi(args[4])
		if err := errors.Join(lagErr, curiosErr, rivalsErr); err != nil {
			return err
		}
		return serve(args[1], lag, map[address.Address]int{curiosMiner: curios, rivalMiner: rivals})
	case len(args) == 2 && args[0] == "srs":
		return os.WriteFile(args[1], aggregationKey(), 0o644)
	}
	return errors.New("usage: devchain serve FOLDER LAG CURIOS RIVALS, or devchain srs FILE")
}
