package outrigger_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"outrigger"
)

// This proves the file $REQUEST, which `outrigger dev request --circuit wpost-2k` has made, at the
// daemon $OUTRIGGER_ADDRESS.
func Example() {
	client, err := outrigger.New(outrigger.Config{Address: os.Getenv("OUTRIGGER_ADDRESS")})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()

	text, err := os.ReadFile(os.Getenv("REQUEST"))
	if err != nil {
		log.Fatal(err)
	}
	request := outrigger.WindowPoSt{Miner: 1000}
	if err := json.Unmarshal(text, &request); err != nil {
		log.Fatal(err)
	}
	proof, err := client.WindowPoSt(ctx, request)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(proof.Bytes), "bytes")
	// Output: 192 bytes
}

func Example_errors() {
	client, err := outrigger.New(outrigger.Config{Address: os.Getenv("OUTRIGGER_ADDRESS")})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()

	_, err = client.PoRep(ctx, outrigger.PoRep{Phase1Out: []byte("nonsense")})
	switch {
	case errors.Is(err, outrigger.ErrBadInput):
		fmt.Println("make the vanilla proof again")
	case errors.Is(err, outrigger.ErrUnavailable), errors.Is(err, outrigger.ErrBusy):
		fmt.Println("try again later")
	}
	// Output: make the vanilla proof again
}

// ownProver would call filecoin-ffi. It has only the methods that the example needs.
type ownProver struct{ outrigger.Local }

func (ownProver) Ready() (bool, error) { return true, nil }

func (ownProver) WinningPoSt(context.Context, outrigger.WinningPoSt) ([]byte, error) {
	return []byte("a stand-in"), nil
}

func ExampleLocal() {
	client, err := outrigger.New(outrigger.Config{Address: "unix:///no/such.sock", Local: ownProver{}, Fallback: true})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()

	proof, err := client.WinningPoSt(ctx, outrigger.WinningPoSt{Label: "epoch 42"})
	fmt.Println(proof.Local, err, client.Fallbacks()[outrigger.KindWinningPoSt])
	// Output: true <nil> 1
}

func ExampleClient_Room() {
	client, err := outrigger.New(outrigger.Config{Address: os.Getenv("OUTRIGGER_ADDRESS")})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()

	// There is no room until the daemon has answered.
	if _, err := client.Status(ctx); err != nil {
		log.Fatal(err)
	}
	for claimed := range 2 {
		room, _ := client.Room(outrigger.KindWindowPoSt, 2<<10, claimed)
		fmt.Println("with", claimed, "claimed, there is room for", room)
	}
	_, err = client.Room(outrigger.KindPoRep, 64<<30, 0)
	fmt.Println("64 GiB can be sealed:", err == nil)
	// Output:
	// with 0 claimed, there is room for 1
	// with 1 claimed, there is room for 0
	// 64 GiB can be sealed: false
}
