package idempotency_test

import (
	"encoding/json"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/idempotency"
)

// loadFirstFormat stores the records that commit 2815919 wrote for the requests below.
func (p *process) loadFirstFormat() {
	text, err := os.ReadFile("testdata/first_format.json")
	require.NoError(p.t, err)
	var stored struct{ Middleware, Transactions map[string]json.RawMessage }
	require.NoError(p.t, json.Unmarshal(text, &stored))
	for store, records := range map[*inkanstore.Store]map[string]json.RawMessage{
		p.records(): stored.Middleware, p.records().Namespace("transactions"): stored.Transactions,
	} {
		for id, record := range records {
			require.NoError(p.t, store.Set(p.t.Context(), id, record, time.Hour))
		}
	}
}

func TestRecordsOfTheFirstFormat(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := startPaying(t, dsn)
		p.loadFirstFormat()
		url := p.serve(tellsIfInterrupted)
		for k, request := range map[string]edit{
			"plain": body("order"), "b;x=1": body("order"), "form": form("cents=100"),
			"upload": typed("multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=\"cents\"\r\n\r\n100\r\n--b--\r\n"),
		} {
			got := send(t.Context(), url, key(k), request)
			got.require(t, 201, "old "+k, true)
			require.Equal(t, "caf\xe9", got.header.Get("Filename"))
			require.Equal(t, http.StatusUnprocessableEntity, send(t.Context(), url, key(k), form("cents=999")).status)
		}
		send(t.Context(), listen(t, behind(checkCSRF, p.wrap(paid))), key("read"), form("cents=100")).require(t, 201, "old read", true)
		require.Equal(t, http.StatusGone, send(t.Context(), url, key("lost")).status)
		send(t.Context(), url, key("busy")).require(t, 201, "interrupted: true", false)

		// There the claim was a lock.
		lease, err := p.records().Lock(t.Context(), "9e6a75d0dbbbb85730fba645b654e4b920fdb76b2405210fc9e0223d25197a8a")
		require.NoError(t, err)
		require.Equal(t, http.StatusConflict, send(t.Context(), url, key("panicked")).status)
		require.NoError(t, lease.Unlock(t.Context()))
		send(t.Context(), url, key("panicked")).require(t, 201, "interrupted: true", false)

		require.Equal(t, payment{ID: 1, Ref: "k"}, p.requirePays(order("k"), true))
		p.requirePayments()
	})
}

func TestAProcessOfTheFirstFormatCannotOverlookAClaim(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p, gate := start(t, dsn), newGate(t)
		var record struct{ Attempt uint64 }
		first := sendLater(t.Context(), p.serve(gate.before(echo)))
		receive(t, gate.reached)
		_, err := p.records().Get(t.Context(), idOfK, &record)
		require.ErrorContains(t, err, "cannot decode")
		close(gate.open)
		receive(t, first)
		_, err = p.records().Get(t.Context(), idOfK, &record)
		require.NoError(t, err)
	})
}

func TestARecordThatCannotBeReadFailsClosed(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := startPaying(t, dsn)
		url := p.serve(echo)
		const ofOrder = `{"request":"da55062cf5c08eb2e1254111a23ec260e96145fbad1a58f3af19910d3be133f7"`
		const ofPayment = `{"request":"6440ca985684eb659749641fc23f3acddaa1dc065336d37ec5eedcf527cfad6f"`
		shapeless := []string{`null`, `{}`, `7`, `"text"`, `[]`, `{"other":1}`, `{"request":7}`}
		for _, text := range append(shapeless,
			ofOrder+`,"reply":{}}`, ofOrder+`,"reply":{"status":42}}`, ofOrder+`,"reply":{"status":200,"body":"!"}}`, ofOrder+`,"state":"new"}`,
		) {
			require.NoError(t, p.records().Set(t.Context(), idOfK, json.RawMessage(text), time.Hour))
			require.Equal(t, http.StatusServiceUnavailable, send(t.Context(), url).status, text)
			p.requireLogged("cannot")
		}
		p.requireRuns(0)

		for _, text := range append(shapeless, ofPayment+`}`, ofPayment+`,"result":7}`, ofPayment+`,"result":{"PaymentID":7,"Ref":"k"}}`) {
			require.NoError(t, p.records().Namespace("transactions").Set(t.Context(), idOfK, json.RawMessage(text), time.Hour))
			_, _, err := p.pay(t.Context(), order("k"), succeed)
			require.ErrorContains(t, err, "cannot", text)
		}
		p.requirePayments()
	})
}

// receipt writes a field that it does not read.
type receipt struct{ Net, Tax int }

func (r receipt) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]int{"net": r.Net, "tax": r.Tax, "total": r.Net + r.Tax})
}

func requireComesBack[T any](p *process, key string, want T) {
	p.t.Helper()
	for _, wantReplayed := range []bool{false, true} {
		got, replayed, err := idempotency.Transaction(p.t.Context(), p.keys, p.db, order(key), func(*gorm.DB) (T, error) { return want, nil })
		require.NoError(p.t, err)
		require.Equal(p.t, wantReplayed, replayed)
		require.Equal(p.t, want, got)
	}
}

func TestResultsThatComeBack(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		p := start(t, dsn)
		requireComesBack(p, "nil", (*payment)(nil))
		requireComesBack(p, "nothing", struct{}{})
		requireComesBack(p, "bytes", []byte("\xff"))
		requireComesBack(p, "a large id", map[string]any{"id": json.Number("9007199254740993")})
		requireComesBack(p, "computed", receipt{100, 19})
		requireComesBack(p, "model", gorm.Model{ID: 1, CreatedAt: time.Date(2001, 2, 3, 4, 5, 6, 7, time.UTC)})
	})
}

func TestAResultThatWouldChangeRollsBack(t *testing.T) {
	each(t, func(t *testing.T, dsn string) {
		type user struct {
			Name   string
			Banned bool `json:"-"`
		}
		type account struct{ cents int }
		returning := func(p *process, result any) (any, error) {
			got, _, err := idempotency.Transaction(t.Context(), p.keys, p.db, order("k"), func(tx *gorm.DB) (any, error) {
				return result, tx.Create(&payment{}).Error
			})
			return got, err
		}
		p := startPaying(t, dsn)
		for cause, result := range map[string]any{"user.Banned": user{"bob", true}, "account.cents": []account{{1}}, "[]byte": "\x1f\x8b\xff"} {
			_, err := returning(p, result)
			require.ErrorContains(t, err, cause)
		}
		p.requirePayments()

		got, err := returning(start(t, dsn, idempotency.WithLossyResults()), user{"bob", true})
		require.NoError(t, err)
		require.Equal(t, map[string]any{"Name": "bob"}, got)
	})
}
