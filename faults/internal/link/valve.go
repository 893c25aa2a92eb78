package link

import (
	"sync"
	"sync/atomic"

	"github.com/Shopify/toxiproxy/v2/toxics"
)

func init() { toxics.Register("valve", new(valve)) }

// valve is a toxic for one direction of a link. The stock ones cannot lose a
// chosen reply or count what they struck. It is added before the first
// connection and never removed, so nothing interrupts it.
type valve struct {
	harmed atomic.Int64

	mu     sync.Mutex    // guards all below
	opened chan struct{} // nil unless shut
	lose   func(data []byte) bool
}

// Pipe implements [toxics.Toxic].
func (v *valve) Pipe(stub *toxics.ToxicStub) {
	lost := false
	for chunk := range stub.Input {
		v.wait()
		if lost = lost || v.loses(chunk.Data); lost {
			stub.Close()
		} else {
			stub.Output <- chunk
		}
	}
	v.wait()
	stub.Close()
}

// wait returns when the valve is open.
func (v *valve) wait() {
	v.mu.Lock()
	opened := v.opened
	v.mu.Unlock()
	if opened != nil {
		v.harmed.Add(1)
		<-opened
	}
}

func (v *valve) loses(data []byte) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	lost := v.lose != nil && v.lose(data)
	if lost {
		v.harmed.Add(1)
	}
	return lost
}

func (v *valve) loseIf(lose func(data []byte) bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.lose = lose
}

func (v *valve) shut() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.opened == nil {
		v.opened = make(chan struct{})
	}
}

func (v *valve) open() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.opened != nil {
		close(v.opened)
	}
	v.opened, v.lose = nil, nil
}
