// Package outrigger gets Filecoin's Groth16 proofs from an Outrigger daemon, and can fall back to
// a prover of the caller's. It needs no cgo and no other module.
//
// A [Client] keeps one connection, which it opens and reopens by itself, and is safe for concurrent
// use. A call's context reaches the daemon: its deadline or cancellation stops the job there.
//
// Where a proof is made depends on the [Config]:
//
//   - With no Address, Local makes every proof.
//   - With an Address, the daemon does, and its errors are returned.
//   - With Fallback too, Local makes the proofs that the daemon cannot.
//
// A scheduler asks [Client.SealingRoom] before it takes on PoRep or Snap work. PoSts can be
// sent without asking.
package outrigger
