package main

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// A peer is this program as another process. It reads an assignment from its
// input, and then answers each shift with a sample until the input ends.
const peerVariable = "INKAN_BENCH_PEER"

// serveIfPeer, in a peer, serves and then exits.
func serveIfPeer() {
	if os.Getenv(peerVariable) == "" {
		return
	}
	if err := serve(context.Background(), gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)); err != nil {
		fmt.Fprintln(os.Stderr, "bench peer:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(ctx context.Context, in *gob.Decoder, out *gob.Encoder) (err error) {
	var a assignment
	if err := in.Decode(&a); err != nil {
		return err
	}
	var open closers
	defer open.closeInto(&err)
	crew, err := startCrew(ctx, a, &open)
	// The first answer is empty, and says that the peer is ready.
	for answer := (sample{}); err == nil; {
		var work shift
		if err := out.Encode(answer); err != nil {
			return err
		}
		if err = in.Decode(&work); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			answer, err = crew(ctx, work)
		}
	}
	return err
}

// startPeer is startCrew in a new process.
func startPeer(ctx context.Context, a assignment, open *closers) (process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), peerVariable+"=1", "GORACE=atexit_sleep_ms=0"), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	open.onClose(func() error { return errors.Join(in.Close(), cmd.Wait()) })

	questions, answers := gob.NewEncoder(in), gob.NewDecoder(out)
	ask := func(ctx context.Context, question any) (answer sample, err error) {
		defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
		if err = questions.Encode(question); err == nil {
			err = answers.Decode(&answer)
		}
		return answer, err
	}
	_, err = ask(ctx, a)
	return func(ctx context.Context, work shift) (sample, error) { return ask(ctx, work) }, err
}
