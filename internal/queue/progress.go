package queue

import (
	"context"
	"encoding/json"
	"math"
	"strings"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/group"
)

const maxText = 4 << 10

// Clip makes text fit to store and to send on many times: short, and valid UTF-8.
// An error may quote any bytes, and the job's end must be recorded all the same.
func Clip(text string) string {
	if text = strings.ToValidUTF8(text, "\uFFFD"); len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "…"
}

// Report notes the job's progress. It does not wait for the database.
func (a *Attempt) Report(p Progress) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.latest = p; a.reported == nil && !a.ended.Load() {
		var ctx context.Context
		ctx, a.stopReports = context.WithCancel(a.crew.core.Group.Context())
		a.reported = signal()
		a.crew.core.Group.Go(func() { a.writeProgress(ctx) })
	}
	group.Nudge(a.reported)
}

func (a *Attempt) progress() Progress {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := a.latest
	p.Message = Clip(p.Message)
	return p
}

// writeProgress keeps the latest report in the store until the attempt ends. In the
// job's own row, each write would fail a REPEATABLE READ transaction that is to
// complete the job.
func (a *Attempt) writeProgress(ctx context.Context) {
	plugin, ttl := a.crew.core, a.settings.Lease+a.settings.Retention
	for group.Sleep(ctx, ttl/3, a.reported) {
		raw, _ := json.Marshal(a.progress())     // it has only numbers and a string
		raw, _ = codec.ToASCII(raw, math.MaxInt) // there is no limit to pass
		// Not cut short by the job's end, which would cost a connection.
		_, err := plugin.KV.Write(plugin.Group.Context(), plugin.Tables[core.StoreTable].Background(),
			&engine.Op{Kind: engine.Set, Key: progressName(a.claim()), Value: raw, TTL: ttl})
		if a.settings.LogFailure(a.ctx, "write progress", err); err != nil {
			group.Nudge(a.reported)
		}
		group.Sleep(ctx, a.settings.ProgressInterval, nil)
	}
}
