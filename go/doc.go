// Package outrigger gets Filecoin's Groth16 proofs from an Outrigger daemon, and can fall back to
// a prover of the caller's. It needs no cgo and no other module.
//
// A [Client] opens and reopens its connections by itself, and is safe for concurrent
// use. A call's context reaches the daemon: its deadline or cancellation stops the job there.
//
// Where a proof is made depends on the [Config]:
//
//   - With no Address, Local makes every proof.
//   - With an Address, the daemon does, and its errors are returned.
//   - With Standbys too, further daemons make the proofs that the first cannot.
//   - With Fallback too, Local makes the proofs that no daemon can.
//
// A PoSt is persistent: it is tried again for as long as it is of use. A scheduler asks
// [Client.Room] before it takes on work.
package outrigger
