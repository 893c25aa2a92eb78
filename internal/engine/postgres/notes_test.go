package postgres_test

import (
	"encoding/json"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

func TestNotesOfALockComeBackWholeInAnyEncoding(t *testing.T) {
	latin1 := testdb.PostgresIn(t, "LATIN1")
	for prefix, dsn := range map[string]string{"utf8": testdb.Postgres(t), "latin1": latin1, "converted": testdb.With(latin1, "client_encoding=UTF8")} {
		db, _ := testdb.Open(t, dsn, inkanstore.WithPrefix(prefix))
		store, texts := inkanstore.From(db), []string{"é日本😀", "a\x00b", "\x01\"quoted\"", `"plain\n"`, ""}
		lock := func(i int) {
			text := texts[i%len(texts)]
			_, err := store.Lock(t.Context(), fmt.Sprint(i), inkanstore.LockDescription(text), inkanstore.LockMetadata(text))
			assert.NoError(t, err, prefix)
		}
		var crowd sync.WaitGroup
		for i := range 30 { // alone at first, and then in batches
			if i < len(texts) {
				lock(i)
			} else {
				crowd.Go(func() { lock(i) })
			}
		}
		crowd.Wait()
		for i := range 30 {
			info, _, err := store.InspectLock(t.Context(), fmt.Sprint(i))
			require.NoError(t, err)
			var metadata string
			require.NoError(t, json.Unmarshal(info.Metadata, &metadata))
			require.Equal(t, texts[i%len(texts)], info.Description, prefix)
			require.Equal(t, texts[i%len(texts)], metadata, prefix)
		}
	}
}
