package npuport.example;

import android.Manifest;
import android.app.Activity;
import android.content.pm.PackageManager;
import android.content.res.AssetFileDescriptor;
import android.media.AudioFormat;
import android.media.AudioRecord;
import android.media.MediaRecorder;
import android.os.Bundle;
import android.view.Gravity;
import android.widget.TextView;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.Arrays;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import npuport.Model;

/** Shows what the microphone hears, for as long as it is on the screen. */
public final class MainActivity extends Activity {
  private final ExecutorService worker = Executors.newSingleThreadExecutor();
  private AtomicBoolean listening = new AtomicBoolean();
  private TextView view;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    view = new TextView(this);
    view.setTextSize(24);
    view.setGravity(Gravity.CENTER);
    view.setText("Allow the microphone, and speak.");
    setContentView(view);
    if (!mayRecord()) requestPermissions(new String[] {Manifest.permission.RECORD_AUDIO}, 0);
  }

  @Override
  protected void onResume() {
    super.onResume();
    AtomicBoolean wanted = listening = new AtomicBoolean(true);
    if (mayRecord()) worker.execute(() -> listen(wanted));
  }

  @Override
  protected void onPause() {
    listening.set(false);
    super.onPause();
  }

  @Override
  protected void onDestroy() {
    worker.shutdown();
    super.onDestroy();
  }

  private boolean mayRecord() {
    return checkSelfPermission(Manifest.permission.RECORD_AUDIO) == PackageManager.PERMISSION_GRANTED;
  }

  private void listen(AtomicBoolean wanted) {
    try (Model model = new Model(this::mapAsset, 0, 0); Transcriber transcriber = new Transcriber(model)) {
      int rate = transcriber.rate();
      // Four seconds of room, so that no audio is lost while the model runs.
      AudioRecord microphone = new AudioRecord(MediaRecorder.AudioSource.VOICE_RECOGNITION, rate,
          AudioFormat.CHANNEL_IN_MONO, AudioFormat.ENCODING_PCM_FLOAT, 4 * rate * Float.BYTES);
      try {
        microphone.startRecording();
        float[] chunk = new float[rate / 10];
        while (wanted.get()) {
          int count = microphone.read(chunk, 0, chunk.length, AudioRecord.READ_BLOCKING);
          if (count < 0) throw new IOException("The microphone failed with code " + count + ".");
          show(transcriber.hear(Arrays.copyOf(chunk, count)));
        }
        show(transcriber.finish());
      } finally {
        microphone.release();
      }
    } catch (IOException | RuntimeException error) {
      show(error.toString());
    }
  }

  private ByteBuffer mapAsset(String path) throws IOException {
    try (AssetFileDescriptor asset = getAssets().openFd("bundle/" + path)) {
      FileChannel apk = new FileInputStream(asset.getFileDescriptor()).getChannel();
      return apk.map(FileChannel.MapMode.READ_ONLY, asset.getStartOffset(), asset.getLength());
    }
  }

  private void show(String text) {
    runOnUiThread(() -> view.setText(text));
  }
}
