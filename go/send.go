package outrigger

import (
	"context"
	"fmt"
	"sync"
	"time"

	"outrigger/internal/wire"
)

// send makes one call for a proof, on a connection of its own. Closing that cancels the job, even in the middle of
// the request. The error is errLost only if the request may have reached the daemon. compressible, unless it is nil,
// is sent instead to a daemon that knows that form.
func (d *daemon) send(ctx context.Context, kind Kind, call wire.Call, compressible *wire.Compressible) (Proof, error) {
	if call.Size() > wire.MaxCallBytes {
		return Proof{}, fmt.Errorf("%w: the request has %d bytes, and no daemon.max_request_size allows over %d",
			ErrBadInput, call.Size(), wire.MaxCallBytes)
	}
	responsive := d.view().responsive
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(responsive, func() { end(context.Cause(responsive)) })()

	select {
	case d.uploading[kind] <- struct{}{}:
	case <-ctx.Done():
		return Proof{}, fmt.Errorf("%w: no daemon answers at %s: %v", ErrUnavailable, d.address, context.Cause(ctx))
	}
	endUpload := sync.OnceFunc(func() { <-d.uploading[kind] })
	defer endUpload()
	conn, err := connect(ctx, d.address)
	if err != nil {
		d.mustRedial.Store(true)
		return Proof{}, err
	}
	defer conn.Close()
	if compressible != nil && conn.protocol >= wire.CompressedProtocol {
		call = compressible.Compress(call.Method)
	}

	var counted int32
	answer, err := conn.Call(ctx, call, func() {
		endUpload()
		if kind.isSealing() {
			counted = 1
			d.sealingSent.Add(counted)
		}
	})
	d.sealingSent.Add(-counted)
	switch {
	case err != nil:
		return Proof{}, d.lostError(err)
	case answer.Failure != nil:
		return Proof{}, errorOf(answer.Failure)
	}
	proof := Proof{
		Bytes: answer.Proof.Bytes, Address: d.address.String(), JobID: answer.Proof.JobID,
		Stages: map[string]time.Duration{},
	}
	for stage, micros := range answer.Proof.Micros {
		proof.Stages[stage] = time.Duration(micros) * time.Microsecond
	}
	return proof, nil
}
